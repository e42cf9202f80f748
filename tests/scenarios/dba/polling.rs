//! What watching many quiet tables costs.

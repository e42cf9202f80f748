//! Checks on the stand-in and the rig themselves.

mod judges;

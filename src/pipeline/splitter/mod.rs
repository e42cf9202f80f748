pub mod columns;
pub mod tagging;

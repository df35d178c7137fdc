//! What one file may hold. Each limit is far above real use, and is checked before the work that it bounds.

const MIB: usize = 1 << 20;

pub const FILE_BYTES: usize = 64 * MIB;

/// Scalars, maps and lists, as written.
pub const VALUES: usize = 5_000_000;

/// Maps and lists inside one another, also once aliases are expanded.
pub const DEPTH: usize = 100;

/// What a value counts for in [`alias_bytes`], on top of its text.
pub(crate) const VALUE_BYTES: usize = 64;

/// How much anchors and aliases may copy in a file of this size.
pub fn alias_bytes(file_bytes: usize) -> usize {
    file_bytes.saturating_mul(10).saturating_add(32 * MIB)
}

pub(crate) fn mebibytes(bytes: usize) -> String {
    format!("{} MiB", bytes / MIB)
}

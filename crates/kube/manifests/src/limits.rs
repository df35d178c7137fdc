//! What one file may hold. Each limit is far above real use, and is checked before the work that it bounds.

const MIB: usize = 1 << 20;

pub const FILE_BYTES: usize = 64 * MIB;

/// Scalars, maps and lists, as written.
pub const VALUES: usize = 5_000_000;

/// Maps that are not empty, also once aliases are expanded. Each takes about 700 bytes, however little it holds.
pub const MAPS: usize = 1_000_000;

/// The same in one object, of which a plan holds several copies. Each item of a list is an object.
pub const MAPS_IN_OBJECT: usize = 50_000;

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

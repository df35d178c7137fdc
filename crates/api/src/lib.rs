//! Types, CRDs, defaults, validation, names and quantities.

//! A fleet of local processes: programs, lifecycle and simulated nodes.

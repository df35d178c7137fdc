//! Clients, watch caches, queues, leader election, health and metrics.

//! One tenant's share of an etcd: its user, its keys, their copy and their backup.

//! Versions, editions, replicas and settings of real servers.

//! The engine: it drives runs by sending commands to the ledger as each of the four layers.

//! Workflows: their definition, the checker, and the projection that decides what runs next. Pure.

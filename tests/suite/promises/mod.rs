//! Attempts to break the five promises. `make torture` makes many more of each than `make test`.

mod bad_input;
mod crashes;
mod faults;
mod large;
mod model;
mod proxy;
mod scene;
mod secrets;
mod text;
mod writers;

//! All tests that go through the library or the command. They are one program so that they share their servers.

mod both_ways;
mod command;
mod conformance;
mod connections;
mod console;
mod files;
mod incremental;
mod jobs;
mod promises;
mod safety;
mod scripts;
mod servers;
mod state;
mod stored;
mod support;
mod tasks;
mod tracking;
mod types;
mod web;
mod web_server;

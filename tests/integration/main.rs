//! terrane through its public interfaces: SQL scripts, the Rust API and the command line.

mod api;
mod cluster;
mod command_line;
mod concurrency;
mod continuous;
mod deadlines;
mod differential;
mod files;
mod fixture;
mod formats;
mod joins;
mod kills;
mod layouts;
mod migrations;
mod mining;
mod operators;
mod postgres;
mod s3;
mod scripts;
mod spatial_files;
mod spatial_joins;
mod workers;

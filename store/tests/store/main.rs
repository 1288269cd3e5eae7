//! The store against models, under crashes, failures and damage.

mod crashes;
mod damage;
mod disk;
mod fixture;
mod objects;
mod rewrites;

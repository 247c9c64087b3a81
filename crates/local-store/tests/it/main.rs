//! The store as its callers see it, on sound disks and on failing ones.
#![cfg(test)]

mod damage;
mod documents;
mod folder;
mod power;
mod support;

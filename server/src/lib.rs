//! The dialhome server. Imports point one way: `gateway | api | tasks` → `service` → `store` → `domain`.

mod agents;
mod api;
mod backup;
mod cli;
mod clock;
mod config;
mod console;
pub mod data_dir;
pub mod domain;
mod gateway;
mod health_check;
mod http_client;
mod listener;
mod oidc;
mod peer;
pub mod pki;
mod seal;
mod serve;
mod service;
mod store;
mod tasks;
mod webhooks;
mod websocket;

pub use cli::{command, main};

/// A panic in one task must not take the others with it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

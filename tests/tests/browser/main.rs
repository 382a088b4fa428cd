//! The console in a real browser: Chromium, or with `DIALHOME_BROWSER=firefox`, Firefox.

mod access;
mod audit;
mod drift;
mod journey;
mod large_fleet;
mod markup;
mod nodes;
mod output;
mod rig;
mod runs;
mod single_sign_on;
mod stages;

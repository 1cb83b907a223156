//! This machine as a peer: joining a grid and leaving it, and running its nodelet.

pub mod daemon;
pub mod membership;
pub mod proxy;
pub mod service;
pub mod settings;

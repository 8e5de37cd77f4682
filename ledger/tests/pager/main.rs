//! What pages, and what is recorded of it, on invented faults.

mod cases;
mod life;
mod overlaps;
mod world;

//! The engine. It carries out the plans of some arrays: by local copies, through the node's shared
//! memory, and by messages.
//!
//! Element type and dimension are erased here, so this is compiled once.

mod attached;
mod cache;
mod chunks;
mod compile;
mod endpoint;
mod messages;
mod on_node;
mod plan;
mod run;
mod slices;
mod state;

pub use cache::{PlanCache, Steps};
pub use endpoint::{Endpoint, Endpoints, PerArray};
pub use plan::{Check, CompiledPlan, LARGEST_COMBINED_BYTES, Operation};
pub use slices::exchange_slices;

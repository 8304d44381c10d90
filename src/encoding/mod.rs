//! Serde values as bytes, in MessagePack.
//!
//! That format describes itself, which untagged enums, flattened and skipped fields need. Like JSON it
//! has one nothing for both `None` and `Some(None)`, so a value is also inspected.

mod inspect;
pub mod json;

pub use rmpv::Value as Tree;

use crate::error::{Error, Result};
use inspect::inspect;
use rmp_serde::{Deserializer, Serializer};
use serde::{Serialize, de::DeserializeOwned};
use std::any::type_name;

pub fn encode<V: Serialize + ?Sized>(value: &V) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(128);
    // Within a tagged enum serde decodes an address or a date only from its readable form.
    let mut encoder = Serializer::new(&mut bytes).with_struct_map().with_human_readable();
    value.serialize(&mut encoder).map_err(failure::<V, _>("encode"))?;
    // This comes second, since a value that drains an iterator has its items only once.
    inspect(value).map_err(failure::<V, _>("encode"))?;
    Ok(bytes)
}

pub fn decode<V: DeserializeOwned>(bytes: &[u8]) -> Result<V> {
    V::deserialize(&mut Deserializer::from_read_ref(bytes).with_human_readable())
        .map_err(failure::<V, _>("decode"))
}

/// A value as a tree that can be looked at.
pub fn to_tree<V: Serialize + ?Sized>(value: &V) -> Result<Tree> {
    rmpv::decode::read_value(&mut &encode(value)?[..]).map_err(failure::<V, _>("encode"))
}

pub fn from_tree<V: DeserializeOwned>(tree: &Tree) -> Result<V> {
    decode(&bytes_of_tree(tree))
}

pub fn bytes_of_tree(tree: &Tree) -> Vec<u8> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, tree).expect("memory takes any value");
    bytes
}

fn failure<V: ?Sized, E: std::error::Error + Send + Sync + 'static>(
    action: &'static str,
) -> impl Fn(E) -> Error {
    move |cause| Error::Serde { action, type_name: type_name::<V>(), cause: cause.into() }
}

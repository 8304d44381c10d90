//! What the tags of users' messages stand for.
//!
//! A tag stands for a [`Signature`]: a communicator and an element type, which the sender spells out in
//! a definition the first time that it uses them. So the data needs no header, and is checked in full.

use super::CommId;
use crate::runtime::ElementType;
use bytemuck::{bytes_of, pod_read_unaligned};
use std::{borrow::Cow, ffi::c_int, rc::Rc};

/// The tags below this stand for signatures. The oldest is given a new meaning when all are in use.
pub const SIGNATURE_TAGS: c_int = 32;

/// A definition is the tag, the communicator and the element's size, and then the element's name.
type DefinitionWords = [u64; 4];

#[derive(PartialEq)]
pub struct Signature {
    pub(super) comm: CommId,
    pub element_size: usize,
    pub element_name: Cow<'static, str>,
}

impl Signature {
    #[inline]
    pub(super) fn new(comm: CommId, element: ElementType) -> Self {
        Self { comm, element_size: element.size, element_name: element.name.into() }
    }

    #[inline]
    pub fn is_of(&self, element: ElementType) -> bool {
        self.element_size == element.size && self.element_name == element.name
    }
}

/// The signatures that we have defined for one peer, by tag.
#[derive(Default)]
pub struct OurSignatures {
    by_tag: Vec<Signature>,
    definitions: usize,
}

impl OurSignatures {
    /// If the signature has no tag yet, this first has `send` post its definition.
    #[inline]
    pub fn tag_of(&mut self, signature: Signature, send: impl FnOnce(&[u8])) -> c_int {
        if let Some(tag) = self.by_tag.iter().position(|known| *known == signature) {
            return tag as c_int;
        }
        let tag = self.definitions % SIGNATURE_TAGS as usize;
        self.definitions += 1;
        let (team, number) = signature.comm;
        let words: DefinitionWords = [tag as u64, team, number, signature.element_size as u64];
        send(&[bytes_of(&words), signature.element_name.as_bytes()].concat());
        put(&mut self.by_tag, tag, signature);
        tag as c_int
    }
}

/// The signatures that one peer has defined for us, by tag.
#[derive(Default)]
pub struct TheirSignatures(Vec<Rc<Signature>>);

impl TheirSignatures {
    pub fn define(&mut self, definition: &[u8]) {
        let (words, name) = definition.split_at(size_of::<DefinitionWords>());
        let [tag, team, number, size]: DefinitionWords = pod_read_unaligned(words);
        let element_name = String::from_utf8_lossy(name).into_owned().into();
        let signature =
            Signature { comm: (team, number), element_size: size as usize, element_name };
        put(&mut self.0, tag as usize, Rc::new(signature));
    }

    #[inline]
    pub fn get(&self, tag: c_int) -> Rc<Signature> {
        self.0[tag as usize].clone()
    }
}

/// Sets an entry of a list that grows by one at a time.
fn put<T>(list: &mut Vec<T>, index: usize, value: T) {
    match list.get_mut(index) {
        Some(entry) => *entry = value,
        None => list.push(value),
    }
}

//! Serde values in messages and collectives, and text on standard output.

use super::{Comm, point_to_point::OBJECT};
use crate::{
    encoding::{decode, encode},
    error::{Error, Result},
    runtime::{Call, call, message_call},
};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    any::type_name,
    fmt::Display,
    io::{self, Write},
};

impl Comm {
    /// [`send`](Self::send) for any serde value, which travels as MessagePack.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// world.send_object(&("from", world.rank()), next)?;
    /// let (word, rank): (String, usize) = world.receive_object(previous)?;
    /// assert_eq!((word.as_str(), rank), ("from", previous));
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "send_object_list")]
    pub fn send_object<V: Serialize + ?Sized>(&self, value: &V, to: usize) -> Result<()> {
        let span = self.span("send_object", 0);
        let bytes = encode(value)?;
        span.add_bytes(bytes.len());
        self.while_sending(&message_call!("send_object", to), OBJECT, &bytes, Some(to), || Ok(()))
    }

    /// Receives the next message from `from`, which must be an object. If it does not decode as a
    /// `V`, it is kept for the next receive. Only the two ranks take part.
    #[doc(alias = "recv_object_list")]
    pub fn receive_object<V: DeserializeOwned>(&self, from: usize) -> Result<V> {
        self.next_object(Some(from)).map(|(_, value)| value)
    }

    /// [`receive_any`](Self::receive_any) for an object.
    pub fn receive_any_object<V: DeserializeOwned>(&self) -> Result<(usize, V)> {
        self.next_object(None)
    }

    fn next_object<V: DeserializeOwned>(&self, from: Option<usize>) -> Result<(usize, V)> {
        let span =
            self.span(if from.is_some() { "receive_object" } else { "receive_any_object" }, 0);
        let message = self.next_message(OBJECT, from, None)?;
        let (sender, bytes) = (message.sender, message.receive_vec()?);
        span.add_bytes(bytes.len());
        let value = decode(&bytes).inspect_err(|_| message.put_back(bytes))?;
        Ok((sender, value))
    }

    /// Gives every rank the root's serde value. The root decodes it too, so all have the same.
    /// Collective.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let inputs = (world.rank() == 0).then(|| vec!["a.npy".to_string(), "b.npy".to_string()]);
    /// assert_eq!(world.broadcast_object(inputs, 0)?[1], "b.npy");
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "bcast", alias = "broadcast_object_list")]
    pub fn broadcast_object<V: Serialize + DeserializeOwned>(
        &self,
        value: Option<V>,
        root: usize,
    ) -> Result<V> {
        let (comm, object) = (self.label(), type_name::<V>());
        let span = self.span("broadcast_object", 0);
        let call = call!("broadcast_object", comm, root, object);
        let bytes = self.attempt(&call, || {
            self.own_if_root(value, root)?.map(|value| encode(&value)).transpose()
        })?;
        let bytes = self.broadcast_vec_in(&call, bytes, root)?;
        span.add_bytes(bytes.len());
        self.agree_on_attempt(&call, || decode(&bytes))
    }

    /// Gives the root every rank's serde value, in rank order. Collective.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// if let Some(reports) = world.gather_objects(&format!("rank {} is done", world.rank()), 0)? {
    ///     assert_eq!(reports[0], "rank 0 is done");
    /// }
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "gather_object")]
    pub fn gather_objects<V: Serialize + DeserializeOwned>(
        &self,
        value: &V,
        root: usize,
    ) -> Result<Option<Vec<V>>> {
        let (comm, object) = (self.label(), type_name::<V>());
        let span = self.span("gather_objects", 0);
        let call = call!("gather_objects", comm, root, object);
        let bytes = self.attempt(&call, || self.check_root(root).and_then(|()| encode(value)))?;
        span.add_bytes(bytes.len());
        let parts = self.gather_parts(&call, &bytes, Some(root))?;
        let values = self.agree_on_attempt(&call, || decode_all(parts))?;
        Ok((self.rank() == root).then_some(values))
    }

    /// Gives every rank every rank's serde value, in rank order. Collective.
    #[doc(alias = "all_gather_object")]
    pub fn all_gather_objects<V: Serialize + DeserializeOwned>(&self, value: &V) -> Result<Vec<V>> {
        let (comm, object) = (self.label(), type_name::<V>());
        let span = self.span("all_gather_objects", 0);
        let call = call!("all_gather_objects", comm, object);
        let bytes = self.attempt(&call, || encode(value))?;
        span.add_bytes(bytes.len());
        let parts = self.gather_parts(&call, &bytes, None)?;
        self.agree_on_attempt(&call, || decode_all(parts))
    }

    /// Prints each rank's text as a line, in rank order, on the standard output of rank 0. It
    /// returns once all are written. Collective.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// world.print_in_order(format_args!("rank {} of {}", world.rank(), world.size()))?;
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "PetscSynchronizedPrintf")]
    pub fn print_in_order(&self, text: impl Display) -> Result<()> {
        let comm = self.label();
        let span = self.span("print_in_order", 0);
        let call = call!("print_in_order", comm);
        let line = self.attempt(&call, || Ok(format!("{text}\n")))?;
        span.add_bytes(line.len());
        let lines = self.gather_parts(&call, line.as_bytes(), Some(0))?;
        let print = || {
            let mut output = io::stdout().lock();
            lines.iter().try_for_each(|line| output.write_all(line))?;
            output.flush()
        };
        // Other ranks leave the lock alone, which one of their threads may hold.
        let printed = if self.rank() == 0 { print() } else { Ok(()) };
        let failed =
            |cause| Error::Io { action: "print to", path: "standard output".into(), cause };
        self.agree(&call, printed.map_err(failed))
    }

    /// [`own_part`](Self::own_part) for `work` that runs a user's code, and so may panic.
    fn attempt<T>(&self, call: &Call, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.own_part(call, self.team().refusing_on_panic(call, work))
    }

    fn agree_on_attempt<T>(&self, call: &Call, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.agree(call, self.team().refusing_on_panic(call, work))
    }
}

fn decode_all<V: DeserializeOwned>(parts: Vec<Vec<u8>>) -> Result<Vec<V>> {
    parts.into_iter().map(|bytes| decode(&bytes)).collect()
}

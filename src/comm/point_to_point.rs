//! Typed messages between two ranks.

use super::{Comm, FlatMut, flat};
use crate::{
    elements::{Element, Elements, ElementsMut},
    error::{Error, Result, check_rank},
    runtime::{Arrival, Call, Context, ElementType, Peer, Span, message_call},
};
use bytemuck::{Pod, cast_slice, cast_slice_mut};

impl Comm {
    /// Sends a value. Only the two ranks take part, and it may wait until `to` receives.
    ///
    /// Messages from one rank to another arrive in order. A receiver that cannot get to its receive
    /// until this send is through takes the message into memory, so ranks may all send first, at any
    /// size. [`send_receive`](Self::send_receive) spares that copy.
    #[doc(alias = "MPI_Send")]
    pub fn send<T: Element>(&self, value: T, to: usize) -> Result<()> {
        self.send_slice(&[value], to)
    }

    /// Sends a slice, vector or view as one message. Only the two ranks take part.
    pub fn send_slice<E: Elements + ?Sized>(&self, data: &E, to: usize) -> Result<()> {
        let element = ElementType::of::<E::Item>();
        self.while_sending(&message_call!("send", to, element), element, data, Some(to), || Ok(()))
    }

    /// Receives the next message from `from`, which must be one value of this type. Only the two
    /// ranks take part.
    #[doc(alias = "MPI_Recv", alias = "recv")]
    pub fn receive<T: Element>(&self, from: usize) -> Result<T> {
        let mut value = [T::zeroed()];
        self.receive_into(&mut value, from).map(|()| value[0])
    }

    /// Receives the next message from `from`, which must fill `data` exactly. Only the two ranks
    /// take part.
    pub fn receive_into<E: ElementsMut + ?Sized>(&self, data: &mut E, from: usize) -> Result<()> {
        let mut data = FlatMut::new(data.elements_mut())?;
        let length = data.values().len();
        let message = self.next_message(ElementType::of::<E::Item>(), Some(from), Some(length))?;
        message.receive_into(data.values());
        Ok(())
    }

    /// Receives the next message from `from`, whatever its length. Only the two ranks take part.
    pub fn receive_vec<T: Element>(&self, from: usize) -> Result<Vec<T>> {
        self.next_message(ElementType::of::<T>(), Some(from), None)?.receive_vec()
    }

    /// Sends a value to `to` while receiving one from `from`. Either may be `None`, as at the edge
    /// of a [`Shift`](crate::Shift). Only these ranks take part.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let ring = procmesh::ProcessMesh::balanced(world, ["x"])?.with_periodic(["x"])?;
    /// let shift = ring.shift("x", 1)?;
    /// assert_eq!(world.send_receive(world.rank(), shift.destination, shift.source)?, shift.source);
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "MPI_Sendrecv", alias = "sendrecv")]
    pub fn send_receive<T: Element>(
        &self,
        value: T,
        to: impl Into<Option<usize>>,
        from: impl Into<Option<usize>>,
    ) -> Result<Option<T>> {
        let (from, mut received) = (from.into(), [value]);
        self.send_receive_into(&[value], to, &mut received, from)?;
        Ok(from.map(|_| received[0]))
    }

    /// [`send_receive`](Self::send_receive) for slices, vectors and views. Without a sender,
    /// `received` stays as it is. Only these ranks take part.
    pub fn send_receive_into<E: Elements + ?Sized, R: ElementsMut + ?Sized>(
        &self,
        data: &E,
        to: impl Into<Option<usize>>,
        received: &mut R,
        from: impl Into<Option<usize>>,
    ) -> Result<()> {
        let (to, from, element) = (to.into(), from.into(), ElementType::of::<E::Item>());
        from.map_or(Ok(()), |from| check_rank("source", from, self.size()))?;
        let mut received = FlatMut::new(received.elements_mut())?;
        let receive = || from.map_or(Ok(()), |from| self.receive_into(received.values(), from));
        self.while_sending(
            &message_call!("send_receive", to, from, element),
            element,
            data,
            to,
            receive,
        )
    }

    /// [`send_receive`](Self::send_receive) where the receiver does not know the length. It gives
    /// `None` without a sender. Only these ranks take part.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let shift = procmesh::ProcessMesh::balanced(world, ["x"])?.shift("x", 1)?;
    /// let leaving = vec![0.5; world.rank()];
    /// let arriving = world.send_receive_vec(&leaving, shift.destination, shift.source)?;
    /// assert_eq!(arriving.map(|values| values.len()), shift.source);
    /// # Ok(()) }) }
    /// ```
    pub fn send_receive_vec<E: Elements + ?Sized>(
        &self,
        data: &E,
        to: impl Into<Option<usize>>,
        from: impl Into<Option<usize>>,
    ) -> Result<Option<Vec<E::Item>>> {
        let (to, from, element) = (to.into(), from.into(), ElementType::of::<E::Item>());
        from.map_or(Ok(()), |from| check_rank("source", from, self.size()))?;
        let receive = || from.map(|from| self.receive_vec(from)).transpose();
        self.while_sending(
            &message_call!("send_receive", to, from, element),
            element,
            data,
            to,
            receive,
        )
    }

    /// Receives one value from whichever rank sends first, and gives that rank too.
    ///
    /// Once all other ranks have ended, and their messages are received, it gives
    /// [`Error::NoSender`].
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// if world.rank() > 0 {
    ///     return Ok(world.send(10 * world.rank(), 0)?);
    /// }
    /// for _ in 1..world.size() {
    ///     let (sender, value) = world.receive_any::<usize>()?;
    ///     assert_eq!(value, 10 * sender);
    /// }
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "MPI_ANY_SOURCE", alias = "ANY_SOURCE")]
    pub fn receive_any<T: Element>(&self) -> Result<(usize, T)> {
        let mut value = [T::zeroed()];
        let message = self.next_message(ElementType::of::<T>(), None, Some(1))?;
        message.receive_into(&mut value);
        Ok((message.sender, value[0]))
    }

    /// [`receive_any`](Self::receive_any) for a message of any length.
    pub fn receive_any_vec<T: Element>(&self) -> Result<(usize, Vec<T>)> {
        let message = self.next_message(ElementType::of::<T>(), None, None)?;
        Ok((message.sender, message.receive_vec()?))
    }

    /// Sends `data` as a message of `element`s, and runs `meanwhile` before it waits for that.
    pub(super) fn while_sending<E: Elements + ?Sized, R>(
        &self,
        call: &Call,
        element: ElementType,
        data: &E,
        to: Option<usize>,
        meanwhile: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let _span = self.span(call.name, to.map_or(0, |_| data.elements().len() * element.size));
        let Some(to) = to else { return meanwhile() };
        let (context, data) = (self.context(), flat(&data.elements())?);
        context.check_running()?;
        element.check_sized()?;
        check_rank("destination", to, self.size())?;
        let signature = (self.id(), element);
        context.send_message(call, signature, cast_slice(&data), self.peer(to), meanwhile)
    }

    /// Waits for the next message from a rank, or from any. It must have the type and any `length`
    /// that are asked for.
    #[inline]
    pub(super) fn next_message(
        &self,
        element: ElementType,
        from: Option<usize>,
        length: Option<usize>,
    ) -> Result<Message> {
        let context = self.context();
        context.check_running()?;
        element.check_sized()?;
        let span = self.span(if from.is_some() { "receive" } else { "receive_any" }, 0);
        let (sender, peer, arrival) = match from {
            Some(from) => {
                check_rank("source", from, self.size())?;
                let (call, peer) = (message_call!("receive", from, element), self.peer(from));
                let bytes = length.map(|length| length * element.size);
                (from, peer, context.next_message(&call, self.id(), peer, bytes)?)
            }
            None => {
                let (call, members) =
                    (message_call!("receive_any", element), self.team().members());
                let (peer, arrival) = context.next_message_from_any(&call, self.id(), members)?;
                (self.rank_of(peer), peer, arrival)
            }
        };

        let found = arrival.bytes / arrival.signature.element_size;
        if !arrival.signature.is_of(element) || length.is_some_and(|length| length != found) {
            // This releases a sender that waits for us. Without the memory, the sender just waits.
            let _ = context.buffer_message(peer, &arrival);
            let expected = describe(&format!("{element:?}"), length);
            let found = describe(&arrival.signature.element_name, Some(found));
            return Err(Error::WrongMessage { sender, expected, found });
        }
        span.add_bytes(arrival.bytes);
        Ok(Message { sender, context, peer, arrival, _span: span })
    }
}

/// An object's type is not part of its message, since a `&str` may well arrive as a `String`.
pub(super) const OBJECT: ElementType = ElementType { name: "a serde object", size: 1 };

fn describe(element: &str, length: Option<usize>) -> String {
    length
        .filter(|_| element != OBJECT.name)
        .map_or(element.into(), |length| format!("{length} × {element}"))
}

/// A message that has come, and has the type that its receiver asks for. It is received once.
pub(super) struct Message {
    pub sender: usize,
    context: &'static Context,
    peer: &'static Peer,
    arrival: Arrival,
    _span: Span,
}

impl Message {
    #[inline]
    fn receive_into<T: Pod>(&self, data: &mut [T]) {
        self.context.receive_message(self.peer, &self.arrival, cast_slice_mut(data));
    }

    #[inline]
    pub fn receive_vec<T: Pod>(&self) -> Result<Vec<T>> {
        self.context.receive_message_vec(self.peer, &self.arrival)
    }

    /// Keeps the `data` that was received for the next receive.
    pub fn put_back(self, data: Vec<u8>) {
        self.context.put_back(self.peer, self.arrival, data);
    }
}

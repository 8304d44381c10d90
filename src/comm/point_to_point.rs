//! Typed messages between two ranks.

use super::{Comm, FlatMut, flat};
use crate::{
    elements::{Elements, ElementsMut},
    error::{Error, Result, check_rank},
    runtime::{Call, ElementType, call},
    sys::memory::zeroed_vec,
};
use bytemuck::{Pod, cast_slice, cast_slice_mut};

impl Comm {
    /// Sends a value. Only the two ranks take part, and it may wait until `to` receives.
    ///
    /// Messages from one rank to another arrive in order. A receiver that cannot get to its receive
    /// until this send is through takes the message into memory, so ranks may all send first, at any
    /// size. [`send_receive`](Self::send_receive) spares that copy.
    #[doc(alias = "MPI_Send")]
    pub fn send<T: Pod>(&self, value: T, to: usize) -> Result<()> {
        self.send_slice(&[value], to)
    }

    /// Sends a slice, vector or view as one message. Only the two ranks take part.
    pub fn send_slice<E: Elements + ?Sized>(&self, data: &E, to: usize) -> Result<()> {
        let element = ElementType::of::<E::Item>();
        self.while_sending(&call!("send", to, element), data, Some(to), || Ok(()))
    }

    /// Receives the next message from `from`, which must be one value of this type. Only the two
    /// ranks take part.
    #[doc(alias = "MPI_Recv", alias = "recv")]
    pub fn receive<T: Pod>(&self, from: usize) -> Result<T> {
        let mut value = [T::zeroed()];
        self.receive_into(&mut value, from).map(|()| value[0])
    }

    /// Receives the next message from `from`, which must fill `data` exactly. Only the two ranks
    /// take part.
    pub fn receive_into<E: ElementsMut + ?Sized>(&self, data: &mut E, from: usize) -> Result<()> {
        let mut data = FlatMut::new(data.elements_mut())?;
        let length = data.values().len();
        self.take(from, Some(length), |_| Ok(data.values())).map(drop)
    }

    /// Receives the next message from `from`, whatever its length. Only the two ranks take part.
    pub fn receive_vec<T: Pod>(&self, from: usize) -> Result<Vec<T>> {
        self.take(from, None, zeroed_vec)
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
    pub fn send_receive<T: Pod>(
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
        self.while_sending(&call!("send_receive", to, from, element), data, to, receive)
    }

    fn while_sending<E: Elements + ?Sized>(
        &self,
        call: &Call,
        data: &E,
        to: Option<usize>,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(to) = to else { return meanwhile() };
        let (context, element, data) =
            (self.context(), ElementType::of::<E::Item>(), flat(&data.elements())?);
        context.check_running()?;
        element.check_sized()?;
        check_rank("destination", to, self.size())?;
        context.send_message(
            call,
            (self.id(), element),
            cast_slice(&data),
            self.peer(to),
            meanwhile,
        )
    }

    /// Receives into the buffer that `make` gives for the message's length, if the message has the
    /// type and the `length` that are asked for.
    fn take<T: Pod, B: AsMut<[T]>>(
        &self,
        from: usize,
        length: Option<usize>,
        make: impl FnOnce(usize) -> Result<B>,
    ) -> Result<B> {
        let element = ElementType::of::<T>();
        self.context().check_running()?;
        element.check_sized()?;
        check_rank("source", from, self.size())?;
        let (context, sender) = (self.context(), self.peer(from));
        let message = context.next_message(&call!("receive", from, element), self.id(), sender)?;

        let found = message.bytes / message.signature.element_size;
        if !message.signature.is_of(element) || length.is_some_and(|length| length != found) {
            // This releases a sender that waits for us. Without the memory, the sender just waits.
            let _ = context.buffer_message(sender, &message);
            let expected =
                length.map_or(format!("{element:?}"), |length| format!("{length} × {element:?}"));
            let found = format!("{found} × {}", message.signature.element_name);
            return Err(Error::WrongMessage { sender: from, expected, found });
        }
        let mut buffer = make(found)?;
        context.receive_message(sender, &message, cast_slice_mut(buffer.as_mut()));
        Ok(buffer)
    }
}

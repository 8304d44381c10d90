//! Typed messages between two ranks.
//!
//! The tag carries a hash of the element type and the communicator, so that a message needs no
//! header. One that is empty or longer than a chunk gets a header with its tag and length.

use super::{Comm, FlatMut, flat};
use crate::{
    elements::{Elements, ElementsMut},
    error::{Error, Result, check_rank},
    geometry::digest,
    runtime::{Awaited, Call, Element, call, increment},
    sys::{memory::zeroed_vec, mpi::Requests},
};
use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use num_complex::Complex;
use std::{cell::RefCell, collections::BTreeMap, ffi::c_int};

/// The greatest tag that every MPI has.
const HEADER: c_int = 32767;

/// For each sender, a message that was asked for in the wrong way and waits for the right one.
#[derive(Default)]
pub(super) struct HeldMessages(RefCell<BTreeMap<usize, Message>>);

struct Message {
    tag: c_int,
    bytes: usize,
    body: Body,
}

enum Body {
    /// Still with MPI.
    Waiting,
    Held(Vec<u8>),
}

fn tag_of(comm: &Comm, element: Element) -> c_int {
    // MPI hands what was left unreceived on a freed communicator to the next one with its id.
    let part = |digest: u64| (digest % HEADER as u64) as c_int;
    (part(digest(&element)) + part(digest(&comm.label()))) % HEADER
}

impl Comm {
    /// Sends a value. Only the two ranks take part, and it may wait until `to` receives.
    ///
    /// Messages from one rank to another arrive in order. To send and receive at once, without
    /// deadlock, use [`send_receive`](Self::send_receive).
    #[doc(alias = "MPI_Send")]
    pub fn send<T: Pod>(&self, value: T, to: usize) -> Result<()> {
        self.send_slice(&[value], to)
    }

    /// Sends a slice, vector or view as one message. Only the two ranks take part.
    pub fn send_slice<E: Elements + ?Sized>(&self, data: &E, to: usize) -> Result<()> {
        let element = Element::of::<E::Item>();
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
        let (to, from, element) = (to.into(), from.into(), Element::of::<E::Item>());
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
            (self.context(), Element::of::<E::Item>(), flat(&data.elements())?);
        context.check_running()?;
        element.check_sized()?;
        check_rank("destination", to, self.size())?;
        let (tag, data) = (tag_of(self, element), cast_slice::<_, u8>(&data));
        let header = [tag as usize, data.len()];
        let mut requests = Requests::new(self.unchecked());
        if data.is_empty() || data.len() > self.unchecked().chunk {
            requests.send(bytes_of(&header), to, HEADER);
        }
        requests.send(data, to, tag);
        let by = self.group().world_ranks()[to];
        let sequence = increment(&context.peer(by).messages_sent);
        let result = meanwhile();
        context.wait(call, Awaited::Receipt { by, sequence }, || requests.are_done().then_some(()));
        result
    }

    /// Receives into the buffer that `make` gives for the message's length, if the message has the
    /// type and the `length` that are asked for.
    fn take<T: Pod, B: AsMut<[T]>>(
        &self,
        from: usize,
        length: Option<usize>,
        make: impl FnOnce(usize) -> Result<B>,
    ) -> Result<B> {
        let element = Element::of::<T>();
        self.context().check_running()?;
        element.check_sized()?;
        check_rank("source", from, self.size())?;
        let call = call!("receive", from, element);
        let held = self.held().0.borrow_mut().remove(&from);
        let mut message = held.unwrap_or_else(|| self.next_message(&call, from));

        let found = message.bytes / element.size;
        let fits = message.tag == tag_of(self, element)
            && found * element.size == message.bytes
            && length.is_none_or(|length| length == found);
        let buffer =
            if fits { make(found) } else { Err(message.refusal(self, from, element, length)) };
        match buffer {
            Ok(mut buffer) => {
                self.read_body(&call, from, &message, cast_slice_mut(buffer.as_mut()));
                Ok(buffer)
            }
            Err(error) => {
                // Taking the body releases a sender that waits for us.
                if let Ok(mut body) = zeroed_vec(message.bytes) {
                    self.read_body(&call, from, &message, &mut body);
                    message.body = Body::Held(body);
                }
                self.held().0.borrow_mut().insert(from, message);
                Err(error)
            }
        }
    }

    fn next_message(&self, call: &Call, from: usize) -> Message {
        let (context, sender) = (self.context(), self.group().world_ranks()[from]);
        let taken = &context.peer(sender).messages_taken;
        let awaited = Awaited::Message { from: sender, sequence: taken.get() + 1 };
        let envelope = context.wait(call, awaited, || self.unchecked().probe(Some(from), None));
        increment(taken);
        let mut header = [envelope.tag as usize, envelope.bytes];
        if envelope.tag == HEADER {
            self.unchecked().receive(&envelope, bytes_of_mut(&mut header));
        }
        Message { tag: header[0] as c_int, bytes: header[1], body: Body::Waiting }
    }

    fn read_body(&self, call: &Call, from: usize, message: &Message, into: &mut [u8]) {
        if let Body::Held(body) = &message.body {
            return into.copy_from_slice(body);
        }
        let mut requests = Requests::new(self.unchecked());
        requests.receive(into, from, message.tag);
        self.context().wait_until(call, || requests.are_done());
    }
}

impl Message {
    #[cold]
    fn refusal(
        &self,
        comm: &Comm,
        sender: usize,
        element: Element,
        length: Option<usize>,
    ) -> Error {
        macro_rules! elements {
            ($($type:ty),*) => { [element, $(Element::of::<$type>()),*] };
        }
        let known = elements![
            u8,
            i8,
            u16,
            i16,
            u32,
            i32,
            u64,
            i64,
            usize,
            isize,
            f32,
            f64,
            Complex<f32>,
            Complex<f64>
        ];
        let found = match known.into_iter().find(|&known| tag_of(comm, known) == self.tag) {
            Some(sent) => format!("{} × {sent:?}", self.bytes / sent.size),
            None => format!("{} bytes of another type, or on a freed communicator", self.bytes),
        };
        let expected =
            length.map_or(format!("{element:?}"), |length| format!("{length} × {element:?}"));
        Error::WrongMessage { sender, expected, found }
    }
}

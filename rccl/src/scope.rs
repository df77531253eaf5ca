//! The three places where typed calls go: a communicator, a group and a stream.
//!
//! Each of them ends the work before it gives the buffers back, which is what makes them safe.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::collectives::{Checked, Issuer};
use crate::raw::{self, Queue};
use crate::sync::lock;
use crate::{Collectives, Communicator, Graph, Result, Stream};

/// Keeps a lifetime from being shortened, so that nothing can be borrowed for less.
type Invariant<'data> = PhantomData<&'data mut &'data ()>;

impl Collectives<'_> for &Communicator {}

impl Issuer for &Communicator {
    fn communicator(&self) -> &Communicator {
        self
    }

    fn issue(self, request: Checked<'_>) -> Result<()> {
        match own_stream(self)? {
            Some(stream) => stream.scope(|scope| scope.on(self).issue(request)),
            // SAFETY: on the host's null stream, the work has ended when this returns.
            None => unsafe { request.launch(self, Queue::NULL) },
        }
    }
}

/// The stream for blocking calls on a GPU. On the null stream, ranks that share the GPU would queue
/// behind each other.
fn own_stream(comm: &Communicator) -> Result<Option<Arc<Stream>>> {
    if comm.device().gpu.is_none() {
        return Ok(None);
    }
    comm.rank.admit()?;
    let mut stream = lock(&comm.rank.own_stream);
    if stream.is_none() {
        *stream = Some(Arc::new(Stream::new(comm.device())?));
    }
    Ok(stream.clone())
}

/// Starts the calls that `add` makes together, and waits for all of them. If `add` fails, none runs.
///
/// Sends and receives that depend on each other need a group, and so does a thread that drives
/// several ranks. On each communicator the collectives run in order, before the sends, receives
/// and [`all_to_all_v`](Collectives::all_to_all_v), wherever those were added.
///
/// ```
/// use rccl::{Collectives, Communicator, Device, Op};
///
/// let ranks = Communicator::all(&[Device::HOST; 3])?;
/// let mut data = [[1_i32, 10], [2, 20], [3, 30]];
/// rccl::group(|group| {
///     let mut parts = ranks.iter().zip(&mut data);
///     parts.try_for_each(|(comm, data)| group.on(comm).all_reduce_in_place(data, Op::Max))
/// })?;
/// assert_eq!(data, [[3, 30]; 3]);
/// # Ok::<(), rccl::Error>(())
/// ```
///
/// A buffer has to outlive the group:
///
/// ```compile_fail,E0597
/// # use rccl::Collectives;
/// # fn test(comm: &rccl::Communicator) -> rccl::Result<()> {
/// rccl::group(|group| {
///     let mut local = [0_u8; 4];
///     group.on(comm).recv(&mut local, 0)
/// })
/// # }
/// ```
///
/// and cannot be read by one call while another writes it:
///
/// ```compile_fail,E0502
/// # use rccl::Collectives;
/// # fn test(comm: &rccl::Communicator, mut data: Vec<u8>) -> rccl::Result<()> {
/// rccl::group(|group| {
///     group.on(comm).send(&data, 1)?;
///     group.on(comm).recv(&mut data, 1)
/// })
/// # }
/// ```
pub fn group<'data>(add: impl FnOnce(&mut Group<'data>) -> Result<()>) -> Result<()> {
    let mut group = Group::new(None);
    add(&mut group)?;
    group.expect_stream(None);
    let mut pending = Pending::default();
    for &comm in &group.communicators {
        pending.own_streams.extend(own_stream(comm)?);
    }
    // SAFETY: the buffers are borrowed for `'data`, and `pending` outwaits the work.
    let launched = unsafe { group.calls.launch() };
    let finished = pending.wait();
    launched.and(finished)?;
    group.communicators.iter().try_for_each(|comm| comm.rank.confirm())
}

/// The calls of a [`group`], while they are being added.
pub struct Group<'data> {
    calls: raw::Group,
    stream: Option<&'data Stream>,
    communicators: Vec<&'data Communicator>,
    _data: Invariant<'data>,
}

impl<'data> Group<'data> {
    /// Takes one call on `comm`.
    pub fn on(&mut self, comm: &'data Communicator) -> Grouped<'_, 'data> {
        Grouped { group: self, comm }
    }

    fn new(stream: Option<&'data Stream>) -> Self {
        Self { calls: raw::Group::new(), stream, communicators: Vec::new(), _data: PhantomData }
    }

    /// Swapping it with another group could have put its calls on a stream that nobody awaits.
    fn expect_stream(&self, stream: Option<&Stream>) {
        let address = |stream: Option<&Stream>| stream.map(std::ptr::from_ref);
        assert_eq!(address(self.stream), address(stream), "the group was swapped with another");
    }
}

/// A communicator whose [`Collectives`] go into a [`Group`].
#[must_use]
pub struct Grouped<'group, 'data> {
    group: &'group mut Group<'data>,
    comm: &'data Communicator,
}

impl<'data> Collectives<'data> for Grouped<'_, 'data> {}

impl Issuer for Grouped<'_, '_> {
    fn communicator(&self) -> &Communicator {
        self.comm
    }

    fn issue(self, request: Checked<'_>) -> Result<()> {
        let Self { group, comm } = self;
        let own = if group.stream.is_none() { own_stream(comm)? } else { None };
        let queue = group.stream.or(own.as_deref()).map_or(Queue::NULL, Queue::Own);
        note(&mut group.communicators, comm);
        request.add_to(&mut group.calls, comm, queue)
    }
}

impl Stream {
    /// Runs `body`, whose calls return once they are on this stream, and then waits for them.
    ///
    /// ```
    /// use rccl::{Collectives, Communicator, Device, Op, Stream};
    ///
    /// let comm = Communicator::all(&[Device::HOST])?.remove(0);
    /// let mut gradients = vec![0.5_f32; 1 << 20];
    /// let loss = Stream::new(comm.device())?.scope(|scope| {
    ///     scope.on(&comm).all_reduce_in_place(&mut gradients, Op::PreMulSum(4.0))?;
    ///     Ok((0..1000).map(f64::from).sum::<f64>()) // Meanwhile.
    /// })?;
    /// assert_eq!((gradients[0], loss), (2.0, 499_500.0));
    /// # Ok::<(), rccl::Error>(())
    /// ```
    ///
    /// An output is out of reach until then:
    ///
    /// ```compile_fail,E0502
    /// # use rccl::{Collectives, Op};
    /// # fn test(comm: &rccl::Communicator, stream: &rccl::Stream, mut data: Vec<f32>) -> rccl::Result<f32> {
    /// stream.scope(|scope| {
    ///     scope.on(comm).all_reduce_in_place(&mut data, Op::Sum)?;
    ///     Ok(data[0])
    /// })
    /// # }
    /// ```
    ///
    /// and no buffer can be freed:
    ///
    /// ```compile_fail,E0597
    /// # use rccl::Collectives;
    /// # fn test(comm: &rccl::Communicator, stream: &rccl::Stream) -> rccl::Result<()> {
    /// stream.scope(|scope| {
    ///     let local = vec![0_u8; 4];
    ///     scope.on(comm).send(&local, 1)
    /// })
    /// # }
    /// ```
    pub fn scope<'data, T>(
        &'data self,
        body: impl FnOnce(&Scope<'data>) -> Result<T>,
    ) -> Result<T> {
        let scope = Scope::new(self);
        let mut pending = Pending { stream: Some(self), own_streams: Vec::new() };
        let outcome = body(&scope);
        let finished = pending.wait();
        let value = outcome?;
        finished?;
        scope.communicators.into_inner().iter().try_for_each(|comm| comm.rank.confirm())?;
        Ok(value)
    }

    /// Records the calls that `body` puts on this GPU stream, without running them.
    ///
    /// ```no_run
    /// use rccl::{Buffer, Collectives, Op, Stream};
    ///
    /// # fn test(comm: &rccl::Communicator) -> rccl::Result<()> {
    /// let mut stream = Stream::new(comm.device())?;
    /// let mut data = Buffer::<f32>::zeroed(comm.device(), 1024)?;
    /// let graph = stream.capture(|scope| scope.on(comm).all_reduce_in_place(&mut data, Op::Sum))?;
    /// for step in 0..100 {
    ///     data.slice_mut(..).copy_from(&[step as f32; 1024])?;
    ///     // SAFETY: `data` is left alone until the stream has finished.
    ///     unsafe { graph.replay(&stream)? };
    ///     stream.synchronize()?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn capture<'data>(
        &'data mut self,
        body: impl FnOnce(&Scope<'data>) -> Result<()>,
    ) -> Result<Graph> {
        // The borrow is exclusive because a stream under capture cannot be waited for.
        let stream = &*self;
        stream.record(|| body(&Scope::new(stream)))
    }
}

/// Puts calls on a stream: see [`Stream::scope`].
pub struct Scope<'data> {
    stream: &'data Stream,
    communicators: RefCell<Vec<&'data Communicator>>,
    _data: Invariant<'data>,
}

impl<'data> Scope<'data> {
    /// The stream, for [`raw`] calls.
    pub fn stream(&self) -> &Stream {
        self.stream
    }

    /// Takes one call on `comm`.
    pub fn on(&self, comm: &'data Communicator) -> Queued<'_, 'data> {
        Queued { scope: self, comm }
    }

    /// Puts a [`group`] on the stream.
    pub fn group(&self, add: impl FnOnce(&mut Group<'data>) -> Result<()>) -> Result<()> {
        let mut group = Group::new(Some(self.stream));
        add(&mut group)?;
        group.expect_stream(Some(self.stream));
        group
            .communicators
            .iter()
            .for_each(|comm| note(&mut self.communicators.borrow_mut(), comm));
        // SAFETY: the buffers are borrowed for `'data`, which outlasts the scope and so the work.
        unsafe { group.calls.launch() }
    }

    fn new(stream: &'data Stream) -> Self {
        Self { stream, communicators: RefCell::default(), _data: PhantomData }
    }
}

/// A communicator whose [`Collectives`] go on a [`Scope`]'s stream.
#[must_use]
pub struct Queued<'scope, 'data> {
    scope: &'scope Scope<'data>,
    comm: &'data Communicator,
}

impl<'data> Collectives<'data> for Queued<'_, 'data> {}

impl Issuer for Queued<'_, '_> {
    fn communicator(&self) -> &Communicator {
        self.comm
    }

    fn issue(self, request: Checked<'_>) -> Result<()> {
        note(&mut self.scope.communicators.borrow_mut(), self.comm);
        // SAFETY: the buffers are borrowed for `'data`, which outlasts the scope and so the work.
        unsafe { request.launch(self.comm, Queue::Own(self.scope.stream)) }
    }
}

fn note<'a>(communicators: &mut Vec<&'a Communicator>, comm: &'a Communicator) {
    if !communicators.iter().any(|&known| std::ptr::eq(known, comm)) {
        communicators.push(comm);
    }
}

/// Streams whose work uses borrowed buffers. It waits for them even if a panic drops it.
#[derive(Default)]
struct Pending<'a> {
    stream: Option<&'a Stream>,
    own_streams: Vec<Arc<Stream>>,
}

impl Pending<'_> {
    fn wait(&mut self) -> Result<()> {
        let own = std::mem::take(&mut self.own_streams);
        let streams = self.stream.take().into_iter().chain(own.iter().map(|stream| &**stream));
        streams.map(Stream::synchronize).fold(Ok(()), Result::and)
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        _ = self.wait();
    }
}

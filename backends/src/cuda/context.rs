//! A card's primary context, the objects that it owns, and the stream on which the device does its own work.

use super::driver::{self, Object, call};
use std::sync::{Arc, OnceLock};
use upat_engine::{Error, Result};

/// It is current only inside [`Context::with`].
pub struct Context {
    device: i32,
    handle: Object,
    /// The error of the first wait that failed.
    failure: OnceLock<Error>,
}

/// Something of a context, which `free` ends.
pub struct Owned {
    pub context: Arc<Context>,
    pub handle: Object,
    free: fn(Object) -> Result<()>,
}

pub struct Stream(pub Owned);

pub struct Event(pub Owned);

impl Context {
    pub fn retain(device: i32) -> Result<Arc<Context>> {
        let mut handle = 0;
        call!(cuDevicePrimaryCtxRetain(&mut handle, device))?;
        Ok(Arc::new(Context { device, handle, failure: OnceLock::new() }))
    }

    pub fn with<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        call!(cuCtxPushCurrent_v2(self.handle))?;
        let outcome = work();
        call!(cuCtxPopCurrent_v2(&mut 0)).and(outcome)
    }

    pub fn own(
        self: &Arc<Self>,
        make: impl FnOnce(*mut Object) -> Result<()>,
        free: fn(Object) -> Result<()>,
    ) -> Result<Owned> {
        let mut handle = 0;
        self.with(|| make(&mut handle))?;
        Ok(Owned { context: self.clone(), handle, free })
    }

    /// Once a wait has failed, no buffer can be trusted. So each later wait fails too, whichever thread or destructor
    /// saw the first error.
    fn wait(&self, synchronise: impl FnOnce() -> Result<()>) -> Result<()> {
        if let Err(error) = self.with(synchronise) {
            let cause = "calls do not wait for the card, so an earlier one may be the cause; \
                         with a profile, each kernel is waited for";
            _ = self.failure.set(error.note(cause));
        }
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn stream(self: &Arc<Self>) -> Result<Stream> {
        let create = |stream| call!(cuStreamCreate(stream, driver::NON_BLOCKING));
        self.own(create, |stream| call!(cuStreamDestroy_v2(stream))).map(Stream)
    }

    pub fn event(self: &Arc<Self>, flags: u32) -> Result<Event> {
        self.own(|event| call!(cuEventCreate(event, flags)), |event| call!(cuEventDestroy_v2(event))).map(Event)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        _ = call!(cuDevicePrimaryCtxRelease_v2(self.device));
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        _ = self.context.with(|| (self.free)(self.handle));
    }
}

impl Stream {
    pub fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    pub fn handle(&self) -> Object {
        self.0.handle
    }

    pub fn wait(&self) -> Result<()> {
        self.context().wait(|| call!(cuStreamSynchronize(self.handle())))
    }

    /// Makes the event stand for all that the stream has been given so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        self.context().with(|| call!(cuEventRecord(event.0.handle, self.handle())))
    }

    /// Holds back what the stream is given from now on, until the event. The host goes on.
    pub fn follow(&self, event: &Event) -> Result<()> {
        self.context().with(|| call!(cuStreamWaitEvent(self.handle(), event.0.handle, 0)))
    }
}

impl Event {
    pub fn wait(&self) -> Result<()> {
        self.0.context.wait(|| call!(cuEventSynchronize(self.0.handle)))
    }
}

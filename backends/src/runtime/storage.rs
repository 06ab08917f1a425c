//! Where a buffer's bytes lie, and the arguments of a call, which are copied if they lie in the wrong place.

use super::Memory;
use super::{Allocation, Driver, Queue};
use std::borrow::Cow;
use std::sync::Arc;
use upat_engine::{Bindings, Result};

pub enum Storage {
    Host(Memory),
    Device(Arc<Allocation>),
}

#[derive(Clone, Copy)]
pub enum Data<'a> {
    Host(&'a [u8]),
    Device(&'a Arc<Allocation>),
    /// The lowest of some elements, between which lie bytes that are another's. Only a backend that works
    /// [`in_place`](super::Backend::in_place) takes it.
    Scattered(*const u8),
}

pub enum DataMut<'a> {
    Host(&'a mut [u8]),
    Device(&'a Arc<Allocation>),
    Scattered(*mut u8),
}

pub struct Call<'c, 'a> {
    /// They must come from these inputs. Each buffer is aligned for its dtype, and has the size that they give it.
    pub bindings: &'c Bindings,
    pub inputs: &'c [Data<'a>],
    pub outputs: &'c mut [DataMut<'a>],
    /// With one, or with a driver that runs behind the host, a GPU need not be done when the call returns.
    pub queue: Option<&'c Arc<Queue>>,
    pub recorder: Option<&'c super::Recorder>,
}

impl Storage {
    /// `memory`, or a copy of it on a GPU.
    pub fn new(memory: Memory, driver: Option<&Arc<dyn Driver>>) -> Result<Storage> {
        driver
            .map_or(Ok(None), |driver| Allocation::with(driver, &memory).map(Some))
            .map(|copy| copy.map_or(Storage::Host(memory), Storage::Device))
    }

    pub fn data(&self) -> Data<'_> {
        match self {
            Storage::Host(memory) => Data::Host(memory),
            Storage::Device(allocation) => Data::Device(allocation),
        }
    }

    pub fn data_mut(&mut self) -> DataMut<'_> {
        match self {
            Storage::Host(memory) => DataMut::Host(memory),
            Storage::Device(allocation) => DataMut::Device(allocation),
        }
    }
}

impl<'a> Data<'a> {
    /// The bytes of data on the host.
    pub fn bytes(self) -> &'a [u8] {
        if let Data::Host(bytes) = self { bytes } else { unreachable!("the caller has brought it to the host") }
    }

    pub fn size(self) -> usize {
        if let Data::Device(allocation) = self { allocation.size } else { self.bytes().len() }
    }

    pub fn read(self) -> Result<Cow<'a, [u8]>> {
        let Data::Device(allocation) = self else { return Ok(self.bytes().into()) };
        // A null device refuses before the memory is taken.
        allocation.virtual_address().map_or(Ok(()), |_| allocation.driver.read(&allocation.memory, &mut []))?;
        let mut bytes = upat_engine::interp::filled(allocation.size, 0)?;
        allocation.read(&mut bytes).map(|()| bytes.into())
    }

    /// Waits until the copies to it are done, for those who time them or signal their end.
    pub fn settle(self) -> Result<()> {
        if let Data::Device(allocation) = self { allocation.settle() } else { Ok(()) }
    }

    pub fn virtual_address(self) -> Option<u64> {
        if let Data::Device(allocation) = self { allocation.virtual_address() } else { None }
    }

    pub fn pointer(self) -> *const u8 {
        if let Data::Scattered(pointer) = self { pointer } else { self.bytes().as_ptr() }
    }

    fn download(self) -> Result<Option<Memory>> {
        let Data::Device(allocation) = self else { return Ok(None) };
        let mut memory = Memory::zeroed(allocation.size)?;
        allocation.read(&mut memory).map(|()| Some(memory))
    }
}

impl<'a> DataMut<'a> {
    pub fn into_shared(self) -> Data<'a> {
        match self {
            DataMut::Host(bytes) => Data::Host(bytes),
            DataMut::Device(allocation) => Data::Device(allocation),
            DataMut::Scattered(pointer) => Data::Scattered(pointer),
        }
    }

    pub fn shared(&self) -> Data<'_> {
        match self {
            DataMut::Host(bytes) => Data::Host(bytes),
            DataMut::Device(allocation) => Data::Device(allocation),
            DataMut::Scattered(pointer) => Data::Scattered(*pointer),
        }
    }

    pub fn reborrow(&mut self) -> DataMut<'_> {
        match self {
            DataMut::Host(bytes) => DataMut::Host(bytes),
            DataMut::Device(allocation) => DataMut::Device(allocation),
            DataMut::Scattered(pointer) => DataMut::Scattered(*pointer),
        }
    }

    /// The bytes of data on the host.
    pub fn bytes(&mut self) -> &mut [u8] {
        if let DataMut::Host(bytes) = self { bytes } else { unreachable!("the caller has brought it to the host") }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if let DataMut::Device(allocation) = self {
            return allocation.write(bytes);
        }
        self.bytes().copy_from_slice(bytes);
        Ok(())
    }

    /// Takes the bytes of data of its size, wherever that lies.
    pub fn copy(&mut self, from: Data) -> Result<()> {
        match (&mut *self, from) {
            (DataMut::Device(to), _) if to.virtual_address().is_some() => Ok(()),
            (DataMut::Device(to), Data::Device(from)) if to.is_beside(from) => to.copy(0, from, 0..from.size),
            (DataMut::Host(to), Data::Device(from)) => from.read(to),
            _ => self.write(&from.read()?),
        }
    }

    pub fn pointer(&mut self) -> *mut u8 {
        if let DataMut::Scattered(pointer) = self { *pointer } else { self.bytes().as_mut_ptr() }
    }
}

impl Call<'_, '_> {
    /// Has `run` make this call with all its data on the host.
    pub fn on_host<T>(self, run: impl FnOnce(Call) -> Result<T>) -> Result<T> {
        let all = || self.inputs.iter().copied().chain(self.outputs.iter().map(DataMut::shared));
        if !all().any(|data| matches!(data, Data::Device(_))) {
            return run(self);
        }
        let mut copies = all().map(Data::download).collect::<Result<Vec<_>>>()?;
        let (sources, results) = copies.split_at_mut(self.inputs.len());
        let inputs: Vec<Data> =
            self.inputs.iter().zip(&*sources).map(|(data, copy)| copy.as_deref().map_or(*data, Data::Host)).collect();
        let places = self.outputs.iter_mut().zip(&mut *results);
        let mut outputs: Vec<DataMut> =
            places.map(|(data, copy)| copy.as_deref_mut().map_or(data.reborrow(), DataMut::Host)).collect();
        let value = run(Call { inputs: &inputs, outputs: &mut outputs, ..self })?;
        self.outputs
            .iter_mut()
            .zip(results)
            .try_for_each(|(data, copy)| copy.as_ref().map_or(Ok(()), |copy| data.write(copy)))
            .map(|()| value)
    }
}

//! `upat run` of a hand-written kernel. Its results are the arrays that it writes to.

use super::{Run, compare};
use upat::{Argument, Buffer, Compiler, Device, Kernel, Result};

fn arguments(buffers: &mut [Buffer]) -> Vec<Argument<'_>> {
    buffers.iter_mut().map(Into::into).collect()
}

impl Run {
    fn arrays(&self, kernel: &Kernel, device: &Device) -> Result<Vec<Buffer>> {
        let params = kernel.stated_params();
        if params.iter().any(|param| param.1.is_none()) {
            return self.file.inputs.untyped(device, &params);
        }
        let signature = kernel.signature()?;
        self.file.inputs.buffers(device, &signature, self.file.inputs.given(&signature.params())?)
    }

    /// Launches the kernel, and gives the arrays with these names.
    fn launched(
        &self,
        kernel: &Kernel,
        device: &Device,
        mut buffers: Vec<Buffer>,
        names: &[String],
    ) -> Result<Vec<Buffer>> {
        let mut launcher = kernel.global(device, &self.threads);
        if !self.group.is_empty() {
            launcher = launcher.local(&self.group);
        }
        launcher.run(arguments(&mut buffers))?;
        let named = kernel.stated_params().into_iter().zip(buffers);
        Ok(named.filter(|(param, _)| names.contains(&param.0)).map(|(_, buffer)| buffer).collect())
    }

    pub(super) fn launch(&self) -> Result<()> {
        let (device, profile, _) = self.open()?;
        let kernel = self.file.kernel()?;
        let mut buffers = self.arrays(&kernel, &device)?;
        let signature = kernel.typed(arguments(&mut buffers))?.signature()?;
        let names = signature.result_names();
        let outputs = self.outputs(&signature)?;

        let host = Device::open("interp")?;
        let copies = self.check.then(|| buffers.iter().map(|buffer| copied(buffer, &host)).collect::<Result<_>>());
        let results = self.launched(&kernel, &device, buffers, &names)?;
        let mut text = self.report(&device, &names, &results);
        if let Some(copies) = copies {
            text += &compare(&Compiler::new(&device), &results, self.launched(&kernel, &host, copies?, &names))?;
        }
        self.finish(&outputs, &results, &profile, &(text + &self.table(&profile)))
    }
}

fn copied(buffer: &Buffer, device: &Device) -> Result<Buffer> {
    let mut bytes = Vec::new();
    buffer.write_bytes(&mut bytes).map_err(upat::Error::new)?;
    device.read_bytes(buffer.dtype(), buffer.shape(), &mut &bytes[..])
}

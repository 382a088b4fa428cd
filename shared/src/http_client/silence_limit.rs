//! Limits each wait on a connection. ureq's own limits are on whole phases, and a large body takes any time.

use std::time::Duration;

use ureq::Error;
use ureq::unversioned::transport::{Buffers, ConnectionDetails, Connector, NextTimeout, Transport};

#[derive(Debug)]
pub struct SilenceLimit(pub Duration);

#[derive(Debug)]
pub struct Limited<T> {
    inner: T,
    limit: Duration,
}

impl<T: Transport> Connector<T> for SilenceLimit {
    type Out = Limited<T>;

    fn connect(
        &self,
        _: &ConnectionDetails,
        inner: Option<T>,
    ) -> Result<Option<Limited<T>>, Error> {
        let limit = self.0;
        Ok(inner.map(|inner| Limited { inner, limit }))
    }
}

impl<T> Limited<T> {
    fn shorten(&self, mut timeout: NextTimeout) -> NextTimeout {
        timeout.after = timeout.after.min(self.limit.into());
        timeout
    }
}

impl<T: Transport> Transport for Limited<T> {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.inner.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.inner.transmit_output(amount, self.shorten(timeout))
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.inner.await_input(self.shorten(timeout))
    }

    fn is_open(&mut self) -> bool {
        self.inner.is_open()
    }

    fn is_tls(&self) -> bool {
        self.inner.is_tls()
    }
}

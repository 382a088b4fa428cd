//! The hypervisor's end of guestinfo, which the guest's stand-in `vmware-rpctool` talks to.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

#[derive(Clone, Default)]
pub struct Guestinfo(Arc<Mutex<BTreeMap<String, String>>>);

impl Guestinfo {
    /// From the output of `dialhome bootstrap guestinfo --format json`.
    pub fn from_json(keys: &[u8]) -> Self {
        Self(Arc::new(Mutex::new(serde_json::from_slice(keys).unwrap())))
    }

    /// Empty if there is no such key.
    pub fn get(&self, key: &str) -> String {
        self.0.lock().unwrap().get(key).cloned().unwrap_or_default()
    }

    pub fn set(&self, key: &str, value: &str) {
        self.0
            .lock()
            .unwrap()
            .insert(key.to_owned(), value.to_owned());
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.0
            .lock()
            .unwrap()
            .values()
            .any(|value| value.contains(text))
    }

    /// Answers the requests on a serial port until QEMU ends.
    pub fn serve(&self, port: UnixStream) {
        let guestinfo = self.clone();
        std::thread::spawn(move || {
            for message in BufReader::new(&port).split(0).map_while(Result::ok) {
                let message = String::from_utf8_lossy(&message);
                let Some((caller, request)) = message.split_once(' ') else {
                    continue;
                };
                let (code, text) = match guestinfo.answer(request) {
                    Ok(value) => (0, value.replace('\\', r"\\").replace('\n', r"\n")),
                    Err(error) => (1, error.to_owned()),
                };
                let _ = (&port).write_all(format!("{caller} {code} {text}\n").as_bytes());
            }
        });
    }

    fn answer(&self, request: &str) -> Result<String, &'static str> {
        match request.split_once(' ') {
            Some(("info-get", key)) => Some(self.get(key))
                .filter(|value| !value.is_empty())
                .ok_or("No value found"),
            // A guest cannot empty a key.
            Some(("info-set", rest)) => match rest.split_once(' ') {
                Some((key, value)) if !value.is_empty() => {
                    self.set(key, value);
                    Ok(String::new())
                }
                _ => Err("Two and exactly two arguments expected"),
            },
            _ => Err("Unknown command"),
        }
    }
}

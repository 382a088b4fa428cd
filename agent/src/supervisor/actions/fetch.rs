//! The `fetch` action: sends a file as the step's product, no faster than the server stores it.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use dialhome_shared::files::Location;
use dialhome_shared::id::{Blob, Hasher};
use dialhome_shared::step::actions::fetch::Fetch;
use dialhome_shared::step::{Stream, Verdict};

use crate::supervisor::changes::Context;
use crate::supervisor::verdict::{failed, succeeded};

const PIECE_BYTES: u64 = 1 << 20;

pub fn send(context: &mut Context, fetch: &Fetch) -> Result<Verdict, Verdict> {
    let Fetch { path, limit } = fetch;
    let cannot = |error: io::Error| failed(format!("cannot read {path}: {error}"));
    let too_large = || failed(format!("{path} is larger than {limit} (limits.file)"));
    let executor = &mut *context.executor;
    let source = context.launcher.cwd.join(path);
    executor.waiting_for = Some(format!("sending {path}"));
    let open = move || match Location::find(&source)?.existing()? {
        found if found.metadata.is_file() => Ok((Arc::new(found.open()?), found.metadata.len())),
        _ => Err(io::Error::other(
            "it is not a regular file; pack a folder with tar first",
        )),
    };
    let (file, announced) = executor.in_thread(open)?.map_err(cannot)?;
    if announced > limit.0 {
        return Err(too_large());
    }

    executor.output.spool.stop_cutting();
    let mut hasher = Hasher::default();
    let mut size = 0;
    loop {
        let file = Arc::clone(&file);
        let read = move || {
            let mut piece = Vec::new();
            (&*file)
                .take(PIECE_BYTES)
                .read_to_end(&mut piece)
                .map(|_| piece)
        };
        let piece = executor.in_thread(read)?.map_err(cannot)?;
        size += piece.len() as u64;
        if size > limit.0 {
            return Err(too_large());
        }
        if piece.is_empty() {
            return Ok(Verdict {
                product: Some(Blob {
                    sha256: hasher.finish(),
                    size,
                }),
                ..succeeded(false, "")
            });
        }
        hasher.update(&piece);
        executor.output.spool.write(Stream::Product, &piece);
        if let Some(cause) = executor.output.spool.dropped.take() {
            return Err(failed(format!(
                "cannot store {path} for the transfer: {cause}"
            )));
        }
        executor.pause(Duration::from_micros(1))?;
        executor.wait_for_room()?;
    }
}

//! `download`.

use dialhome_shared::http_client::Request;
use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::download::Download;

use crate::supervisor::changes::files::{self, Source, WantedFile};
use crate::supervisor::changes::{Comparison, Context, Ownership};

pub fn compare(
    context: &mut Context,
    download: &Download,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let Download {
        path,
        url,
        sha256,
        headers,
        mode,
        owner,
        group,
        via,
    } = download;
    let path = context.path(path);
    let wanted = WantedFile {
        ownership: Ownership::find(context, &path, *mode, owner, group)?,
        source: match via {
            Some(fetched) => Source::Server(*fetched),
            None => Source::Url(Box::new(Request::get(url, headers)), *sha256),
        },
        validate: None,
        path,
    };
    files::compare(context, wanted, found)
}

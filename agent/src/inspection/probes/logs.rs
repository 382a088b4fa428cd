//! A step that sends its output or its log to a file has its error there.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use dialhome_shared::causes::{self, subjects};

use crate::inspection::files::name_of;
use crate::inspection::scene::Scene;

/// The file, and the step as if it had printed the end of that.
pub fn redirected(scene: &Scene) -> Option<(String, Scene)> {
    let transcript = &scene.request.transcript;
    let lines = transcript.command.lines().chain(transcript.scripts.lines());
    let with_errors = lines.filter(|line| line.contains("2>") || line.contains("&>"));
    let mut targets = with_errors
        .flat_map(|line| line.split('>').skip(1))
        .filter_map(|rest| subjects::words(rest).first().copied())
        .chain(
            subjects::words(&transcript.command)
                .into_iter()
                .filter_map(|word| {
                    word.rsplit('=')
                        .next()
                        .filter(|name| name.ends_with(".log") || name.ends_with("logfile"))
                }),
        );
    targets.find_map(|target| {
        let path = scene
            .places(target)
            .into_iter()
            .find(|path| path.is_file())?;
        let file = path
            .symlink_metadata()
            .ok()
            .filter(|file| file.is_file() && file.len() > 0)?;
        // Only what the step itself has written, since its masks do not cover an earlier run's secrets.
        let text = [&*transcript.command, &transcript.scripts]
            .concat()
            .replace("> ", ">");
        let is_emptied =
            text.contains(&format!(">{target}")) && !text.contains(&format!(">>{target}"));
        let begun = if is_emptied {
            file.modified()
        } else {
            file.created()
        };
        let age_ms = begun.ok()?.elapsed().unwrap_or_default().as_millis() as u64;
        if age_ms > scene.request.duration_ms + scene.age_ms() + 50
            || name_of("passwd", file.uid()) != scene.request.user
        {
            return None;
        }
        let mut tail = vec![0; causes::TAIL_BYTES.min(file.len() as usize)];
        let from = file.len() - tail.len() as u64;
        File::open(&path)
            .ok()?
            .read_exact_at(&mut tail, from)
            .ok()?;
        let mut request = scene.request.clone();
        request.transcript.lines = scene.lines_of(&tail);
        Some((path.display().to_string(), scene.nested(request)))
    })
}

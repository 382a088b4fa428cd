//! Writes the files of a NoCloud seed as an ISO 9660 image.

use std::io::Cursor;

use hadris_iso::joliet::JolietLevel;
use hadris_iso::read::PathSeparator;
use hadris_iso::write::options::{CreationFeatures, IsoFormatOptions};
use hadris_iso::write::{InputEntry, InputTree, IsoCreationError, IsoImageWriter};

/// cloud-init finds the disc by it.
const LABEL: &str = "cidata";
const SECTOR_BYTES: usize = 2048;
/// Linux reads ahead of what it is asked for, and some drives then fail at a disc's end.
const PADDING_SECTORS: usize = 150;

pub fn write(files: Vec<(&str, String)>) -> Result<Vec<u8>, IsoCreationError> {
    let entries = files
        .into_iter()
        .map(|(name, text)| InputEntry::file(name, text));
    let options = IsoFormatOptions {
        volume_name: LABEL.to_owned(),
        system_id: None,
        volume_set_id: None,
        publisher_id: None,
        preparer_id: None,
        application_id: Some("DIALHOME".to_owned()),
        sector_size: SECTOR_BYTES,
        // Plain ISO 9660 names can have no hyphen.
        features: CreationFeatures {
            joliet: Some(JolietLevel::Level3),
            ..CreationFeatures::rock_ridge()
        },
        path_separator: PathSeparator::ForwardSlash,
        strict_charset: false,
    };
    let tree = InputTree::new(PathSeparator::ForwardSlash, entries.collect());
    let mut image = Cursor::new(Vec::new());
    IsoImageWriter::create(&mut image, tree, options)?;
    let mut image = image.into_inner();
    let sectors = image.len().div_ceil(SECTOR_BYTES) + PADDING_SECTORS;
    image.resize(sectors * SECTOR_BYTES, 0);
    Ok(image)
}

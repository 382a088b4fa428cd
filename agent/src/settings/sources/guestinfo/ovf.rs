//! Reads dialhome's properties from an OVF environment.

use roxmltree::{Document, Node, ParsingOptions};

use crate::settings::sources::{Entry, PREFIX};

const MAX_NODES: u32 = 4096;
/// The parser recurses, and a document may be as deep as it has nodes.
const STACK_BYTES: usize = 64 << 20;

pub fn properties(xml: &str) -> Result<Vec<Entry>, String> {
    if !xml.contains(PREFIX) {
        return Ok(Vec::new());
    }
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || parse(xml));
        parser
            .map_err(|error| error.to_string())?
            .join()
            .map_err(|_| "the parser failed".to_owned())?
    })
}

fn parse(xml: &str) -> Result<Vec<Entry>, String> {
    let options = ParsingOptions {
        nodes_limit: MAX_NODES,
        ..ParsingOptions::default()
    };
    let document =
        Document::parse_with_options(xml.trim(), options).map_err(|error| error.to_string())?;
    // Sections further down, in an `Entity`, are those of the vApp's other machines.
    let sections = document
        .root_element()
        .children()
        .filter(|node| node.tag_name().name() == "PropertySection");
    Ok(sections
        .flat_map(|section| section.children())
        .filter_map(entry)
        .collect())
}

fn entry(property: Node) -> Option<Entry> {
    let attribute = |name| {
        property
            .attributes()
            .find(|found| found.name() == name)
            .map(|found| found.value())
    };
    let name = attribute("key")?;
    let key = name
        .strip_prefix("guestinfo.")
        .unwrap_or(name)
        .strip_prefix(PREFIX)?;
    Entry::new(
        key,
        format!("OVF property {name}"),
        attribute("value")?.as_bytes(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machines_own_properties_count() {
        let xml = r#"<?xml version="1.0"?>
            <Environment xmlns="http://schemas.dmtf.org/ovf/environment/1" xmlns:e="http://schemas.dmtf.org/ovf/environment/1">
              <PropertySection>
                <!-- <Property e:key="dialhome.name" e:value="old"/> -->
                <Property e:value='a=b&amp;c' e:key='guestinfo.dialhome.labels'/>
                <Property e:key="dialhome.ip" e:value=""/> <Property e:key="hostname" e:value="h"/>
              </PropertySection>
              <Entity><PropertySection><Property e:key="dialhome.name" e:value="sibling"/></PropertySection></Entity>
            </Environment>"#;
        let found = properties(xml).unwrap();
        assert!(
            matches!(&found[..], [only] if only.key == "labels" && only.value.as_deref() == Ok("a=b&c"))
        );
        assert!(properties(&xml[..400]).is_err());
        assert!(properties(&format!("{}dialhome.", "<a>".repeat(300_000))).is_err());
    }
}

//! What single elements mean.

use super::{NodeKind, Vacancy};
use crate::error::Fault;
use crate::xml::Element;

/// A rank or a device number. Absent or negative, it leaves its element out of the graph.
pub(super) fn index(element: &Element, key: &str) -> Result<Option<usize>, Fault> {
    Ok(element.integer::<i32>(key)?.and_then(|number| number.try_into().ok()))
}

/// A PCI class in lower case, for comparing by prefix.
pub(super) fn class(element: &Element, key: &str) -> Option<String> {
    element.text(key).map(str::to_ascii_lowercase)
}

pub(super) fn is_gpu_class(class: &str) -> bool {
    class.starts_with("0x03") || class.starts_with("0x1200")
}

/// A child decides before the class does: some NICs have a bridge's class.
pub(super) fn pci_kind(pci: &Element) -> Result<NodeKind, Fault> {
    for gpu in pci.children_named("gpu") {
        if index(gpu, "rank")?.is_some() {
            return Ok(NodeKind::Gpu);
        }
    }
    let holds = |name| pci.children_named(name).next().is_some();
    Ok(match class(pci, "class").as_deref() {
        _ if holds("gpu") => NodeKind::Vacant(Vacancy::Gpu),
        _ if holds("nic") => NodeKind::Nic,
        _ if holds("pci") => NodeKind::Switch,
        Some(class) if is_gpu_class(class) => NodeKind::Vacant(Vacancy::Gpu),
        Some(class) if class.starts_with("0x02") => NodeKind::Vacant(Vacancy::Nic),
        Some(_) => NodeKind::Switch,
        None => NodeKind::Vacant(Vacancy::Unknown),
    })
}

pub(super) fn gpu_arch(gpu: &Element) -> Result<String, Fault> {
    Ok(match gpu.text("gcn").and_then(|gcn| gcn.split(':').next()) {
        Some("910") => "gfx90a".into(),
        Some(name) if name.starts_with("gfx") => name.into(),
        Some(number) => format!("gfx{number}"),
        None => gpu.integer::<u32>("sm")?.map(|sm| format!("sm_{sm}")).unwrap_or_default(),
    })
}

/// A Broadcom switch shows as two levels, though all its ports reach each other at full speed.
pub(super) fn is_same_broadcom_switch(upper: &Element, lower: &Element) -> Result<bool, Fault> {
    let ids = |pci: &Element| -> Result<_, Fault> {
        let id = |key| pci.hex(key).map(Option::unwrap_or_default);
        Ok([id("vendor")?, id("device")?, id("subsystem_vendor")?, id("subsystem_device")? >> 12])
    };
    let is_pair = matches!(
        (ids(upper)?, ids(lower)?),
        ([0x1000, 0xc010, 0x1000, 0xa], [0x1000, 0xc010, 0x1000, 0xa])
            | ([0x1000, 0xc030, 0x1000, 0x0], [0x1000, 0xc030, 0x1000, 0x1])
    );
    Ok(is_pair && pci_kind(lower)? == NodeKind::Switch)
}

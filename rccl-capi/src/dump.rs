//! `ncclCommDump`, which RCCL gives C++ linkage.

mod unordered_map;

use self::unordered_map::UnorderedMap;
use crate::boundary::{enter, ncclResult_t};
use crate::handle::ncclComm_t;

/// Adds what `rccl status` would show of this rank to the map.
#[unsafe(export_name = "_Z12ncclCommDumpP8ncclCommRSt13unordered_mapINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEES7_St4hashIS7_ESt8equal_toIS7_ESaISt4pairIKS7_S7_EEE")]
extern "C" fn ncclCommDump(comm: ncclComm_t, map: &mut UnorderedMap) -> ncclResult_t {
    enter("ncclCommDump", || {
        let report = comm.with(|comm| comm.inner.report())?;
        let waiting =
            report.waiting.map(|wait| format!("{} for ranks {:?}", wait.call, wait.ranks));
        let entries = [
            ("commHash", report.communicator.map(|id| format!("{id:016x}"))),
            ("commName", report.name),
            ("rank", Some(report.rank.to_string())),
            ("nRanks", Some(report.size.to_string())),
            ("host", Some(report.host)),
            ("pid", Some(report.pid.to_string())),
            ("device", Some(report.device)),
            ("transport", Some(report.transport)),
            ("state", Some(report.state)),
            ("error", report.error),
            ("collectives", Some(report.collectives.to_string())),
            ("waiting", waiting),
            ("recentCalls", Some(report.recent_calls.join("\n"))),
        ];
        map.assign(entries.iter().map(|(key, value)| (*key, value.as_deref().unwrap_or_default())))
    })
}

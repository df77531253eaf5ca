//! Variables that tune RCCL and NCCL. They have no effect here, but a job that is moved back would
//! trip over a bad value, so the common ones are still checked.

use super::parse::integer;

const ALGORITHMS: &[&str] =
    &["Tree", "Ring", "CollNet", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"];
const PROTOCOLS: &[&str] = &["LL", "LL128", "Simple"];

/// What is wrong with the value, if anything.
pub(super) fn problem(name: &str, value: &str) -> Option<String> {
    let takes = match name {
        "NCCL_ALGO" if !selects(value, ALGORITHMS) => ALGORITHMS.join(", "),
        "NCCL_PROTO" if !selects(value, PROTOCOLS) => PROTOCOLS.join(", "),
        "NCCL_BUFFSIZE"
        | "NCCL_NTHREADS"
        | "NCCL_MIN_CTAS"
        | "NCCL_MIN_NCHANNELS"
        | "NCCL_P2P_NET_CHUNKSIZE"
        | "NCCL_SOCKET_NTHREADS"
        | "NCCL_NSOCKS_PERTHREAD"
            if integer::<u32>(value).is_none() =>
        {
            "an integer from 0".to_owned()
        }
        _ => return None,
    };
    Some(format!("it takes {takes}; it has no effect here either way"))
}

/// Whether `value` is a selection such as `ring,tree;allreduce:^tree`.
fn selects(value: &str, names: &[&str]) -> bool {
    let is_known = |word: &str| names.iter().any(|name| name.eq_ignore_ascii_case(word.trim()));
    value.split_terminator(';').all(|rule| {
        let list = rule.rsplit(':').next().unwrap_or(rule);
        list.trim().trim_start_matches('^').split(',').all(is_known)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_malformed_values_are_problems() {
        for (name, value, well_formed) in [
            ("NCCL_ALGO", "NVLS", true),
            ("NCCL_ALGO", "^Ring", true),
            ("NCCL_ALGO", "ring,tree;allreduce:tree", true),
            ("NCCL_ALGO", "bogus", false),
            ("NCCL_PROTO", "^LL128", true),
            ("NCCL_BUFFSIZE", "0x400000", true),
            ("NCCL_BUFFSIZE", "abc", false),
            ("NCCL_BUFFSIZE", "-1", false),
            ("NCCL_BUFFSIZE", "123456789012345678901234567890", false),
            ("NCCL_NVLS_ENABLE", "0", true),
        ] {
            assert_eq!(super::problem(name, value).is_none(), well_formed, "{name}={value}");
        }
    }
}

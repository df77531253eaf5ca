//! The environment variables that the library reads, and what they are set to.
//!
//! They are read again for each new communicator, from the environment and then from the
//! configuration files.
//!
//! ```
//! for variable in rccl::settings::list().iter().filter(|variable| variable.value.is_some()) {
//!     println!("{} comes from {:?}", variable.name, variable.source);
//! }
//! ```

mod parse;
mod sources;
mod table;
mod upstream;

use std::num::NonZeroUsize;
use std::time::Duration;

use serde::Serialize;

#[doc(hidden)]
pub use self::parse::{flag, integer};
use self::sources::Assignments;
pub use self::table::Setting;
use self::table::TABLE;
use crate::error::failure;
use crate::{Backend, Result, log};

/// Every setting that has an effect.
pub fn table() -> &'static [Setting] {
    TABLE
}

/// The state of one variable.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Its description, or `None` if the library ignores it.
    pub setting: Option<&'static Setting>,
    /// Its text, if it is set. A secret reads `(hidden)`.
    pub value: Option<String>,
    /// Where it is set: `the environment`, or a file and line.
    pub source: Option<String>,
    /// What is wrong with the value.
    pub problem: Option<String>,
}

/// Every setting of the [`table`], then any other `NCCL_` or `RCCL_` variable that is set.
pub fn list() -> Vec<Variable> {
    Settings::read().variables
}

/// The settings as they were at one moment. A bad value leaves the default in place.
pub(crate) struct Settings {
    pub(crate) backend: Option<Backend>,
    pub(crate) blocking: Option<bool>,
    pub(crate) bootstrap: rccl_bootstrap::Options,
    pub(crate) call_timeout: Option<Duration>,
    pub(crate) stall_warning: Duration,
    pub(crate) max_blocks: Option<NonZeroUsize>,
    pub(crate) network: rccl_transport_net::Settings,
    pub(crate) dma_buf_enabled: bool,
    pub(crate) p2p_disabled: bool,
    pub(crate) shm_disabled: bool,
    pub(crate) direct_disabled: bool,
    pub(crate) local_register: bool,
    pub(crate) windows: bool,
    pub(crate) cta_policy: Option<u32>,
    pub(crate) cumem_enable: bool,
    pub(crate) sharing_expected: bool,
    pub(crate) order_graphs: bool,
    pub(crate) reducing_rings: bool,
    pub(crate) cuda_queues: usize,
    pub(crate) hip_queues: usize,
    pub(crate) first_sequence: u64,
    pub(crate) log: log::Options,
    pub(crate) trace: Option<String>,
    pub(crate) topology: rccl_topo::Settings,
    variables: Vec<Variable>,
    file_problems: Vec<String>,
}

impl Settings {
    pub(crate) fn read() -> Self {
        Self::new(Assignments::read())
    }

    fn new(Assignments { mut values, problems }: Assignments) -> Self {
        let mut settings = Self {
            backend: None,
            blocking: None,
            bootstrap: rccl_bootstrap::Options::default(),
            call_timeout: None,
            stall_warning: Duration::from_secs(60),
            max_blocks: None,
            network: rccl_transport_net::Settings::default(),
            dma_buf_enabled: true,
            p2p_disabled: false,
            shm_disabled: false,
            direct_disabled: false,
            local_register: true,
            windows: true,
            cta_policy: None,
            cumem_enable: false,
            sharing_expected: false,
            order_graphs: true,
            reducing_rings: false,
            cuda_queues: 8,
            hip_queues: 4,
            first_sequence: 0,
            log: log::Options::default(),
            trace: None,
            topology: rccl_topo::Settings::default(),
            variables: Vec::new(),
            file_problems: problems,
        };
        for setting in TABLE {
            let (value, source) = values.remove(setting.name).unzip();
            let is_bad =
                value.as_ref().is_some_and(|text| (setting.apply)(&mut settings, text).is_none());
            let problem = is_bad.then(|| format!("it takes {}", setting.takes));
            let value =
                value.map(|text| if setting.is_secret() { "(hidden)".into() } else { text });
            let name = setting.name.to_owned();
            settings.variables.push(Variable {
                name,
                setting: Some(setting),
                value,
                source,
                problem,
            });
        }
        settings.variables.extend(values.into_iter().map(|(name, (value, source))| Variable {
            problem: upstream::problem(&name, &value),
            name,
            setting: None,
            value: Some(value),
            source: Some(source),
        }));
        settings
    }

    /// Fails on a value that a communicator cannot do without.
    pub(crate) fn check(&self) -> Result<()> {
        let essential = |variable: &&Variable| variable.setting.is_some_and(Setting::is_essential);
        match self.variables.iter().filter(essential).find_map(Variable::complaint) {
            Some(complaint) => Err(failure!(InvalidArgument, "{complaint}")),
            None => Ok(()),
        }
    }

    /// Logs what is set, and whatever is wrong that [`Self::check`] lets pass.
    pub(crate) fn announce(&self) {
        for problem in &self.file_problems {
            tracing::warn!(target: "ENV", "{problem}");
        }
        for variable in &self.variables {
            let Some(assignment) = variable.assignment() else { continue };
            match (variable.complaint(), variable.setting) {
                (None, Some(_)) => tracing::info!(target: "ENV", "{assignment}"),
                (None, None) => tracing::info!(target: "ENV", "{assignment} has no effect here"),
                (Some(_), Some(setting)) if setting.is_essential() => {}
                // Whoever mistypes the log's own settings would not see a warning.
                (Some(complaint), Some(_)) => tracing::error!(target: "ENV", "{complaint}"),
                (Some(complaint), None) => tracing::warn!(target: "ENV", "{complaint}"),
            }
        }
    }
}

impl Variable {
    fn assignment(&self) -> Option<String> {
        Some(format!("{}={} (from {})", self.name, self.value.as_ref()?, self.source.as_ref()?))
    }

    fn complaint(&self) -> Option<String> {
        let problem = self.problem.as_ref()?;
        Some(format!("{} is not valid: {problem}", self.assignment()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Settings {
        let values = [(name.to_owned(), (value.to_owned(), "a test".to_owned()))].into();
        Settings::new(Assignments { values, problems: Vec::new() })
    }

    #[test]
    fn a_bad_value_is_named_and_never_read_as_zero() {
        for (name, value) in [
            ("NCCL_MAX_CTAS", "abc"),
            ("NCCL_MAX_CTAS", "0"),
            ("NCCL_MAX_CTAS", "-1"),
            ("NCCL_MAX_CTAS", "999999999999999999999999999999"),
            ("NCCL_P2P_DISABLE", "2"),
            ("RCCL_TIMEOUT", "nan"),
            ("RCCL_TIMEOUT", "1e300"),
            ("RCCL_BACKEND", "metal"),
            ("NCCL_SOCKET_FAMILY", "AF_UNIX"),
            ("NCCL_IB_GID_INDEX", "-2"),
            ("NCCL_IB_SL", "16"),
            ("NCCL_IB_TC", "256"),
            ("RCCL_SOCKETS_PER_LINK", "0"),
        ] {
            let message = with(name, value).check().unwrap_err().to_string();
            assert!(message.starts_with(&format!("{name}={value} (from a test)")), "{message}");
        }
    }

    #[test]
    fn values_are_read_as_people_write_them() {
        assert_eq!(with("NCCL_MAX_CTAS", "0x10").max_blocks, NonZeroUsize::new(16));
        assert_eq!(with("RCCL_BACKEND", "Host").backend, Some(Backend::Host));
        assert_eq!(with("RCCL_TIMEOUT", "0.5").call_timeout, Some(Duration::from_millis(500)));
        assert_eq!(with("NCCL_IB_GID_INDEX", "-1").network.verbs.gid_index, None);
        assert_eq!(with("NCCL_IB_RETRY_CNT", "13").network.verbs.retries, 7);
        assert!(with("NCCL_P2P_DISABLE", "TRUE").p2p_disabled);
    }

    #[test]
    fn a_mistyped_log_setting_or_tuning_value_does_not_stop_a_job() {
        for (name, value) in [("NCCL_DEBUG", "loud"), ("NCCL_ALGO", "bogus")] {
            let settings = with(name, value);
            assert_eq!(settings.check(), Ok(()));
            assert_eq!(settings.variables.iter().filter_map(Variable::complaint).count(), 1);
        }
    }

    #[test]
    fn the_secret_is_used_but_not_listed() {
        let settings = with("RCCL_SECRET", "sesame");
        assert_eq!(settings.bootstrap.secret.as_deref(), Some("sesame"));
        assert!(!format!("{:?}", settings.variables).contains("sesame"));
    }
}

//! Active warnings and running counts, for the log and for `/diagnostics`.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use groundcap_scene::messages::{DiagnosticStatus, KeyValue};

use super::{Host, Output, Severity};

/// The minimum interval between log messages for a warning whose text changes.
const LOG_THROTTLE_PERIOD: Duration = Duration::from_secs(10);
const RATE_WINDOW: Duration = Duration::from_secs(10);
const MAX_RATE_EVENTS: usize = 1000;

/// The key of a warning. Each key has at most one active warning, and causes sort before their effects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WarningKey {
    /// The last cloud of a topic was refused.
    Cloud(String),
    /// A topic's clouds have no transform.
    Transform(String),
    /// The last map build failed.
    Map,
    NoCloud,
    Tf,
    /// A topic's clouds replace each other, though they are not successive versions of one map.
    CloudMode(String),
    Publishers(String),
    RowStep(String),
    Costmap,
    Navigator,
    Quality,
    Descriptions,
    Detections,
    DetectionLimit,
    MapFile,
    Queue,
}

impl WarningKey {
    /// Whether a warning with this key prevents clouds from reaching the map.
    fn blocks_clouds(&self) -> bool {
        matches!(self, Self::Cloud(_) | Self::Transform(_) | Self::Map | Self::NoCloud)
    }
}

#[derive(Default)]
struct Warning {
    text: Option<String>,
    /// The last logged text for the key, and its time.
    logged: Option<(String, Duration)>,
}

/// Counts events, and computes their recent rate.
#[derive(Default)]
pub struct RateMeter {
    pub count: u64,
    recent: VecDeque<Duration>,
}

impl RateMeter {
    pub fn record_event(&mut self, now: Duration) {
        self.count += 1;
        self.recent.push_back(now);
        if self.recent.len() > MAX_RATE_EVENTS {
            self.recent.pop_front();
        }
    }

    pub fn compute_rate(&self, now: Duration) -> f64 {
        let mut ages = self.recent.iter().map(|&time| now.saturating_sub(time)).filter(|&age| age < RATE_WINDOW);
        let span = ages.next().map_or(0.0, |oldest| oldest.as_secs_f64());
        if span > 0.0 { ages.count() as f64 / span } else { 0.0 }
    }
}

#[derive(Default)]
pub struct Health {
    warnings: BTreeMap<WarningKey, Warning>,
    pub clouds: RateMeter,
    /// The stored and the finite point counts of the last ingested cloud.
    pub cloud_points: [usize; 2],
    pub commands: RateMeter,
    pub tiles_encoded: u32,
    /// When the map in use was finished.
    pub map_built_at: Duration,
    pub map_latency: Duration,
    /// The latency of the last command.
    pub command_latency: Duration,
    /// Whether the last map build failed with a model error.
    pub has_model_failed: bool,
}

impl Health {
    /// Sets or clears the warning for `key`, and logs a new one. `text` has the form "cause; remedy".
    pub fn set_warning(&mut self, host: &impl Host, key: WarningKey, text: Option<String>) {
        let (now, warning) = (host.elapsed(), self.warnings.entry(key).or_default());
        if let Some(text) = &text {
            let is_due = warning.logged.as_ref().is_none_or(|(logged, time)| {
                let (is_stale, has_recurred) =
                    (now.saturating_sub(*time) >= LOG_THROTTLE_PERIOD, warning.text.is_none());
                let keep_letters =
                    |text: &str| text.chars().filter(|letter| letter.is_alphabetic()).collect::<String>();
                keep_letters(logged) != keep_letters(text) || (is_stale && (has_recurred || logged != text))
            });
            if is_due {
                host.publish(Output::Log(Severity::Warning, text.clone()));
                warning.logged = Some((text.clone(), now));
            }
        }
        warning.text = text;
    }

    /// Clears the warnings about clouds and maps, after a reset.
    pub fn clear_cloud_warnings(&mut self) {
        self.warnings.retain(|key, _| {
            matches!(
                key,
                WarningKey::Tf
                    | WarningKey::MapFile
                    | WarningKey::Publishers(_)
                    | WarningKey::Costmap
                    | WarningKey::Queue
            )
        });
    }

    /// Returns the first active warning that prevents clouds from reaching the map.
    pub fn get_blocker(&self) -> Option<(&WarningKey, &str)> {
        self.list_active_warnings().find(|(key, _)| key.blocks_clouds())
    }

    /// Returns the cause of that warning without its remedy, which names parameters and is not for speech.
    pub fn get_spoken_blocker(&self) -> Option<&str> {
        self.get_blocker().and_then(|(_, text)| text.split("; ").next())
    }

    /// Returns the level, the message and a `warning` value for each active warning.
    pub fn to_status(&self, has_map: bool) -> DiagnosticStatus {
        let first = self.list_active_warnings().next().map(|(_, text)| text);
        let (level, message) = match (has_map, self.get_blocker(), first) {
            (false, Some((_, blocker)), _) => (DiagnosticStatus::ERROR, blocker),
            (false, None, _) => (DiagnosticStatus::WARN, "waiting for a map"),
            (true, _, Some(warning)) => (DiagnosticStatus::WARN, warning),
            (true, _, None) => (DiagnosticStatus::OK, "ready"),
        };
        let to_key_value =
            |((_, text), number): ((_, &str), u32)| KeyValue { key: format!("warning_{number}"), value: text.into() };
        let values = self.list_active_warnings().zip(1..).map(to_key_value).collect();
        DiagnosticStatus { level, message: message.into(), values, ..DiagnosticStatus::default() }
    }

    fn list_active_warnings(&self) -> impl Iterator<Item = (&WarningKey, &str)> {
        self.warnings.iter().filter_map(|(key, warning)| Some((key, warning.text.as_deref()?)))
    }
}

//! Gathers the figures and shows them as a Markdown table or as JSON.
//!
//! The best peer of a row is the one with the best median. The ratio to it is taken within each round and then
//! summarised, so that a machine's drift cancels out. Above 1 always means that Wakeline is better.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::options::Options;
use crate::systems::SystemId;

/// How a figure is shown. Sizes are kept in bytes.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Unit {
    #[serde(rename = "1/s")]
    PerSecond,
    #[serde(rename = "ms")]
    Milliseconds,
    #[serde(rename = "bytes")]
    Kilobytes,
    #[serde(rename = "bytes")]
    Kibibytes,
    #[serde(rename = "bytes")]
    Mebibytes,
}

impl Unit {
    /// The divisor and suffix for figures near `value`.
    fn scale(self, value: f64) -> (f64, &'static str) {
        match self {
            Self::PerSecond if value >= 1e6 => (1e6, "M/s"),
            Self::PerSecond => (1e3, "k/s"),
            Self::Milliseconds => (1.0, " ms"),
            Self::Kilobytes => (1e3, " KB"),
            Self::Kibibytes => (1024.0, " KiB"),
            Self::Mebibytes => (1024.0 * 1024.0, " MiB"),
        }
    }

    /// How many times better `ours` is than `theirs`. Only rates are better when higher.
    fn advantage(self, ours: f64, theirs: f64) -> f64 {
        if self == Self::PerSecond { ours / theirs } else { theirs / ours }
    }
}

/// One figure from one turn.
pub struct Sample {
    title: String,
    unit: Unit,
    value: f64,
}

impl Sample {
    pub fn new(title: impl Into<String>, unit: Unit, value: f64) -> Self {
        Self { title: title.into(), unit, value }
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (divisor, suffix) = self.unit.scale(self.value);
        write!(formatter, "{}: {}{suffix}", self.title, rounded(self.value / divisor))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
struct Spread {
    median: f64,
    min: f64,
    max: f64,
}

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let (min, max) = (*values.first()?, *values.last()?);
        Some(Self { median: values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]), min, max })
    }

    fn show(self, (divisor, suffix): (f64, &str)) -> String {
        let [median, min, max] = [self.median, self.min, self.max].map(|value| rounded(value / divisor));
        if min == max { format!("{median}{suffix}") } else { format!("{median}{suffix} ({min} to {max})") }
    }
}

/// About three significant digits.
pub fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0, 0.1].into_iter().filter(|step| value.abs() < *step).count();
    format!("{value:.decimals$}")
}

#[derive(Serialize)]
struct Ratio {
    peer: SystemId,
    #[serde(flatten)]
    spread: Spread,
}

#[derive(Serialize)]
struct Row {
    title: String,
    unit: Unit,
    /// By system, then by round.
    figures: BTreeMap<SystemId, BTreeMap<usize, f64>>,
    ratio: Option<Ratio>,
}

impl Row {
    fn add(&mut self, system: SystemId, round: usize, value: f64) {
        self.figures.entry(system).or_default().insert(round, value);
        self.ratio = self.ratio_to_best_peer();
    }

    fn spread(&self, system: SystemId) -> Option<Spread> {
        Spread::of(self.figures.get(&system)?.values().copied())
    }

    fn ratio_to_best_peer(&self) -> Option<Ratio> {
        let (peer, _) = self
            .figures
            .keys()
            .filter(|system| **system != SystemId::Wakeline)
            .filter_map(|peer| Some((*peer, self.spread(*peer)?.median)))
            .reduce(|best, other| if self.unit.advantage(other.1, best.1) > 1.0 { other } else { best })?;
        let ours = self.figures.get(&SystemId::Wakeline)?;
        let theirs = &self.figures[&peer];
        let ratios = ours.iter().filter_map(|(round, ours)| Some(self.unit.advantage(*ours, *theirs.get(round)?)));
        Some(Ratio { peer, spread: Spread::of(ratios)? })
    }
}

#[derive(Serialize)]
pub struct Report {
    hardware: String,
    versions: Vec<String>,
    rounds: usize,
    seconds: f64,
    systems: Vec<SystemId>,
    rows: Vec<Row>,
    pub failures: Vec<String>,
}

impl Report {
    pub fn new(options: &Options, hardware: String, versions: Vec<String>) -> Self {
        Self {
            hardware,
            versions,
            rounds: options.rounds.get(),
            seconds: options.seconds.as_secs_f64(),
            systems: options.systems.clone(),
            rows: Vec::new(),
            failures: Vec::new(),
        }
    }

    pub fn add(&mut self, system: SystemId, round: usize, Sample { title, unit, value }: Sample) {
        let index = self.rows.iter().position(|row| row.title == title).unwrap_or_else(|| {
            self.rows.push(Row { title, unit, figures: BTreeMap::new(), ratio: None });
            self.rows.len() - 1
        });
        self.rows[index].add(system, round, value);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let names: Vec<_> = self.systems.iter().map(SystemId::to_string).collect();
        writeln!(out, "| Workload | {} | Ratio to the best peer |", names.join(" | "))?;
        writeln!(out, "|---|{}---|", "---|".repeat(names.len()))?;
        for row in &self.rows {
            let figure =
                |system: &SystemId| row.spread(*system).map(|spread| spread.show(row.unit.scale(spread.median)));
            let ratio = row.ratio.as_ref().map(|ratio| ratio.spread.show((1.0, "×")));
            let cells: Vec<_> = self.systems.iter().map(figure).chain([ratio]).map(Option::unwrap_or_default).collect();
            writeln!(out, "| {} | {} |", row.title, cells.join(" | "))?;
        }
        writeln!(out, "\nMedians, with ranges. A ratio above 1 means that Wakeline is better.\n")?;
        writeln!(out, "- Rounds: {}, with timed measurements of {} s", self.rounds, self.seconds)?;
        writeln!(out, "- Hardware: {}, shared with the load generator", self.hardware)?;
        for (label, items) in [("Versions", &self.versions), ("Failed", &self.failures)] {
            if !items.is_empty() {
                writeln!(out, "- {label}: {}", items.join("; "))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ratio(unit: Unit) -> Ratio {
        let mut row = Row { title: String::new(), unit, figures: BTreeMap::new(), ratio: None };
        for (system, values) in [
            (SystemId::Wakeline, [4.0, 8.0, 2.0]),
            (SystemId::DurableStreams, [1.0, 1.0, 1.0]),
            (SystemId::Valkey, [2.0, 2.0, 4.0]),
        ] {
            values.into_iter().enumerate().for_each(|(round, value)| row.add(system, round, value));
        }
        row.ratio.unwrap()
    }

    #[test]
    fn a_rate_is_compared_with_the_highest_peer_round_by_round() {
        assert_eq!(ratio(Unit::PerSecond).spread, Spread { median: 2.0, min: 0.5, max: 4.0 });
    }

    #[test]
    fn a_time_is_compared_with_the_lowest_peer_and_inverted() {
        assert_eq!(ratio(Unit::Milliseconds).spread, Spread { median: 0.25, min: 0.125, max: 0.5 });
    }
}

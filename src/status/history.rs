//! A node's last hour, and the rates that follow from it. It needs no timer: nothing changes
//! between two inputs, so the samples that fell due meanwhile are taken at the next.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;

use crate::wire::census::{Facts, Sample};

const STEP_MS: u64 = 30_000;
const STEPS: usize = 120;
const DAY_MS: u64 = 86_400_000;

#[derive(Default)]
pub struct History {
    samples: VecDeque<Sample>,
    taken: u64,
}

impl History {
    pub fn is_due(&self, now: Duration) -> bool {
        now >= Duration::from_millis(self.taken * STEP_MS)
    }

    pub fn take(&mut self, now: Duration, sample: Sample) {
        let due = now.as_millis() as u64 / STEP_MS + 1;
        for _ in (self.taken..due).take(STEPS) {
            self.samples.drain(..self.samples.len().saturating_sub(STEPS - 1));
            self.samples.push_back(sample);
        }
        self.taken = due;
    }

    pub fn samples(&self) -> Vec<Sample> {
        self.samples.iter().copied().collect()
    }
}

/// Of the whole site, oldest first. The last value is of the step that is under way.
#[derive(Default, Serialize)]
pub struct Charts {
    step_seconds: u64,
    records_in_per_second: Vec<f32>,
    bytes_out_per_second: Vec<f32>,
    flash_bytes_per_second: Vec<f32>,
    used_bytes: Vec<f32>,
}

impl Charts {
    pub fn of(all: &mut dyn Iterator<Item = &Facts>) -> Self {
        let mut series: [Vec<f32>; 4] = Default::default();
        for facts in all {
            let (mut later, mut span_ms) = (facts.totals.sample, facts.uptime_ms % STEP_MS);
            for (age, &earlier) in facts.history.iter().rev().take(STEPS).enumerate() {
                let rate = |to: u64, from: u64| {
                    to.saturating_sub(from) as f32 * 1000.0 / span_ms.max(5000) as f32
                };
                let values = [
                    rate(later.records_in, earlier.records_in),
                    rate(later.bytes_out, earlier.bytes_out),
                    rate(later.flash_bytes, earlier.flash_bytes),
                    later.used_bytes as f32,
                ];
                for (series, value) in series.iter_mut().zip(values) {
                    series.resize(series.len().max(age + 1), 0.0);
                    series[age] += value;
                }
                (later, span_ms) = (earlier, STEP_MS);
            }
        }
        series.iter_mut().for_each(|series| series.reverse());
        let [records_in_per_second, bytes_out_per_second, flash_bytes_per_second, used_bytes] =
            series;
        let step_seconds = STEP_MS / 1000;
        Self {
            step_seconds,
            records_in_per_second,
            bytes_out_per_second,
            flash_bytes_per_second,
            used_bytes,
        }
    }
}

/// How much a figure would grow in a day, at the rate of the last hour. The first step is left out,
/// since a start writes much, and `None` is given until another has passed.
pub fn growth_per_day(facts: &Facts, figure: fn(&Sample) -> u64) -> Option<u64> {
    let whole_steps = facts.history.len().checked_sub(2).filter(|&steps| steps > 0)?;
    let span_ms = whole_steps as u64 * STEP_MS + facts.uptime_ms % STEP_MS;
    let grown = figure(&facts.totals.sample).saturating_sub(figure(&facts.history[1]));
    Some(grown.saturating_mul(DAY_MS) / span_ms)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(seconds: u64, bytes_per_second: u64) -> Facts {
        let sample = |second| Sample {
            flash_bytes: 1_000_000 * u64::from(second > 0) + second * bytes_per_second,
            ..Sample::default()
        };
        let (mut history, mut facts) = (History::default(), Facts::default());
        for second in 0..=seconds {
            history.take(Duration::from_secs(second), sample(second));
        }
        (facts.history, facts.uptime_ms, facts.totals.sample) =
            (history.samples(), seconds * 1000, sample(seconds));
        facts
    }

    #[test]
    fn a_rate_leaves_the_start_out_and_waits_for_a_minute() {
        let per_day = |seconds| growth_per_day(&after(seconds, 100), |it| it.flash_bytes);
        assert_eq!(
            [59, 60, 75, 10_000].map(per_day),
            [None, Some(8_640_000), Some(8_640_000), Some(8_640_000)]
        );
    }

    #[test]
    fn nodes_add_up_from_the_present_back_for_an_hour_at_most() {
        let charts = Charts::of(&mut [after(10_000, 100), after(70, 5)].iter());
        let rates = charts.flash_bytes_per_second;
        assert_eq!(
            (rates.len(), rates[0], &rates[STEPS - 2..]),
            (STEPS, 100.0, &[105.0, 105.0][..])
        );
    }
}

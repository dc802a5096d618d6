//! Medians, Markdown tables and the chart.

use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;

/// One figure from each round.
#[derive(Clone, Default)]
pub struct Rounds(pub Vec<f64>);

impl Rounds {
    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
            .get((sorted.len().saturating_sub(1) as f64 * share).round() as usize)
            .copied()
            .unwrap_or(f64::NAN)
    }

    /// Each round's figure over the other's in the same round.
    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(one, other)| one / other).collect())
    }

    /// The median, then the lowest and the highest, all times `scale`.
    pub fn summary(&self, scale: f64) -> String {
        let [median, low, high] = [0.5, 0.0, 1.0].map(|share| figure(self.quantile(share) * scale));
        format!("{median} ({low} to {high})")
    }
}

impl<'a> FromIterator<&'a Duration> for Rounds {
    fn from_iter<I: IntoIterator<Item = &'a Duration>>(times: I) -> Self {
        Self(times.into_iter().map(Duration::as_secs_f64).collect())
    }
}

/// A number with the digits that mean something.
pub fn figure(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0) + usize::from(value < 3.0))
}

pub fn table(title: &str, columns: &[&str]) {
    println!("\n## {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub fn row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

/// A workload, and each contender's share of the limit.
pub type Shares = (String, Vec<(&'static str, f64)>);

/// Horizontal bars, grouped by workload. The first of each group is logchute's.
pub fn chart(groups: &[Shares]) -> Result<String> {
    const LEFT: f64 = 250.0;
    const LIMIT_WIDTH: f64 = 380.0;
    let (mut shapes, mut y) = (String::new(), 34);
    for (workload, bars) in groups {
        writeln!(shapes, r#"<text x="8" y="{}" font-weight="bold">{workload}</text>"#, y + 11)?;
        for (index, (name, share)) in bars.iter().enumerate() {
            let (width, colour) = (share * LIMIT_WIDTH, if index == 0 { "#1f6feb" } else { "#afb8c1" });
            writeln!(shapes, r#"<text x="{}" y="{}" text-anchor="end">{name}</text>"#, LEFT - 6.0, y + 11)?;
            writeln!(shapes, r#"<rect x="{LEFT}" y="{y}" width="{width:.0}" height="13" fill="{colour}"/>"#)?;
            writeln!(shapes, r#"<text x="{:.0}" y="{}">{share:.2}</text>"#, LEFT + width + 5.0, y + 11)?;
            y += 16;
        }
        y += 12;
    }
    let limit = LEFT + LIMIT_WIDTH;
    Ok(format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{y}" font-family="sans-serif" font-size="12">
<title>Share of the disk's limit, by workload</title>
<rect width="100%" height="100%" fill="white"/>
<line x1="{limit}" x2="{limit}" y1="24" y2="{y}" stroke="#57606a" stroke-dasharray="3"/>
<text x="{limit}" y="16" text-anchor="middle">the disk's limit</text>
{shapes}</svg>
"##
    ))
}

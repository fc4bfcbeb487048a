//! Admitted and refused requests over time, as stacked bars.

use super::grouped;
use super::html::{escaped, inline};

pub(crate) struct Chart {
    pub(crate) caption: String,
    pub(crate) bars: Vec<Bar>,
}

pub(crate) struct Bar {
    /// When it starts.
    pub(crate) label: String,
    pub(crate) admitted: u64,
    pub(crate) refused: u64,
}

impl Chart {
    /// The bars stretch with the page. The labels are HTML, so that they keep their size.
    pub(super) fn html(&self) -> String {
        let highest = self.bars.iter().map(|bar| bar.admitted + bar.refused).max().unwrap_or(0).max(1);
        // The smallest count still shows.
        let height =
            |count: u64| if count == 0 { 0.0 } else { (count as f64 * 100.0 / highest as f64).max(1.0) };
        let has_admitted = self.bars.iter().any(|bar| bar.admitted > 0);
        let bars = self.bars.iter().enumerate().map(|(x, Bar { label, admitted, refused })| {
            let (lower, upper) = (height(*refused), height(*admitted));
            let admitted =
                if has_admitted { format!("{} admitted, ", grouped(*admitted, ',')) } else { String::new() };
            format!(
                "<g><title>{}: {admitted}{} refused</title>\
                 <rect class=\"admitted\" x=\"{x}.1\" width=\".8\" y=\"{:.1}\" height=\"{upper:.1}\"/>\
                 <rect class=\"refused\" x=\"{x}.1\" width=\".8\" y=\"{:.1}\" height=\"{lower:.1}\"/></g>",
                escaped(label),
                grouped(*refused, ','),
                100.0 - lower - upper,
                100.0 - lower,
            )
        });
        let label = |bar: Option<&Bar>| bar.map_or_default(|bar| escaped(&bar.label));
        let (class, legend) = if has_admitted {
            ("tall", "<span class=\"admitted\">admitted</span><span class=\"refused\">refused</span>")
        } else {
            ("low", "")
        };
        format!(
            "<figure class=\"{class}\"><figcaption>{}{legend}</figcaption><div class=\"axis\">{}</div>\
             <svg role=\"img\" aria-label=\"{}\" viewBox=\"0 0 {} 100\" preserveAspectRatio=\"none\">{}</svg>\
             <div class=\"axis\"><span>{}</span><span>{}</span></div></figure>",
            inline(&self.caption),
            grouped(highest, ','),
            escaped(&self.caption),
            self.bars.len(),
            bars.collect::<String>(),
            label(self.bars.first()),
            label(self.bars.last()),
        )
    }
}

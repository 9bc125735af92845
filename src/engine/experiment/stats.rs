//! Statistics that hold for a handful of runs.

/// The normal quantile for 95% confidence.
const Z: f64 = 1.959_964;

/// The Wilson score interval of a rate, at 95%. It stays honest at 0 of 3 and 3 of 3.
pub(super) fn interval(hits: usize, total: usize) -> (f64, f64) {
    let hits = hits as f64;
    let total = total as f64;
    let centre = hits + Z * Z / 2.0;
    let margin = Z * (hits * (total - hits) / total + Z * Z / 4.0).sqrt();
    let bound = |value: f64| (value / (total + Z * Z)).clamp(0.0, 1.0);
    (bound(centre - margin), bound(centre + margin))
}

/// Fisher's exact test, two-sided, of two counts of hits and tries.
pub(super) fn p_value((hits_a, total_a): (usize, usize), (hits_b, total_b): (usize, usize)) -> f64 {
    let mut ln_factorial = vec![0.0];
    for n in 1..=total_a + total_b {
        ln_factorial.push(ln_factorial[n - 1] + (n as f64).ln());
    }
    let ln_choose = |n: usize, k: usize| ln_factorial[n] - ln_factorial[k] - ln_factorial[n - k];
    let hits = hits_a + hits_b;
    let chance =
        |a| (ln_choose(total_a, a) + ln_choose(total_b, hits - a) - ln_choose(total_a + total_b, hits)).exp();
    // The margin keeps a table as likely as ours from being lost to rounding.
    let seen = chance(hits_a) * (1.0 + 1e-7);
    (hits.saturating_sub(total_b)..=hits.min(total_a))
        .map(chance)
        .filter(|p| *p <= seen)
        .sum::<f64>()
        .min(1.0)
}

/// The fewest runs of each at which these two rates, if they held, would give a p-value below `level`.
pub(super) fn runs_to_tell(rate_a: f64, rate_b: f64, above: usize, level: f64) -> Option<usize> {
    const RUNS_MAX: usize = 200;
    let at = |rate: f64, runs: usize| ((rate * runs as f64).round() as usize, runs);
    (above + 1..=RUNS_MAX).find(|runs| p_value(at(rate_a, *runs), at(rate_b, *runs)) < level)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are SciPy's, from `fisher_exact` and `binomtest(...).proportion_ci(method="wilson")`.
    #[test]
    fn the_tests_agree_with_a_reference() {
        let close = |a: f64, b: f64| (a - b).abs() < 1e-6;
        assert!(close(p_value((3, 3), (0, 3)), 0.1));
        assert!(close(p_value((3, 3), (1, 3)), 0.4));
        assert!(close(p_value((1, 10), (11, 14)), 0.002_759_456));
        assert!(close(p_value((0, 0), (2, 3)), 1.0));
        let (low, high) = interval(1, 3);
        assert!(close(low, 0.061_491_9) && close(high, 0.792_340_4));
        assert_eq!(runs_to_tell(1.0, 0.0, 3, 0.05), Some(4));
        assert_eq!(runs_to_tell(0.5, 0.5, 3, 0.05), None);
    }
}

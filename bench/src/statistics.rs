//! Medians and quantiles.

/// Returns `None` if `values` is empty.
pub fn compute_median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some((values[(values.len() - 1) / 2] + upper) / 2.0)
}

/// Returns the smallest value that is greater than or equal to at least `fraction` of `values`.
pub fn compute_quantile(values: &mut [f32], fraction: f64) -> Option<f64> {
    let index = ((values.len() as f64 * fraction).ceil() as usize).checked_sub(1)?;
    Some(f64::from(*values.select_nth_unstable_by(index, f32::total_cmp).1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_handles_odd_even_and_empty_input() {
        assert_eq!(compute_median(vec![9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(compute_median(vec![9.0, 1.0, 2.0, 4.0]), Some(3.0));
        assert_eq!(compute_median(Vec::new()), None);
    }

    #[test]
    fn quantiles_use_the_nearest_rank() {
        let mut values: Vec<f32> = (1..=200u8).rev().map(f32::from).collect();
        assert_eq!(compute_quantile(&mut values, 0.5), Some(100.0));
        assert_eq!(compute_quantile(&mut values, 0.99), Some(198.0));
        assert_eq!(compute_quantile(&mut values, 1.0), Some(200.0));
        assert_eq!(compute_quantile(&mut [], 0.5), None);
    }
}

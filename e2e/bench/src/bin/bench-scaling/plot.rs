//! Speed-up against threads, as an SVG file in `target/`.

use anyhow::Result;
use covey_bench::geometric_mean;
use plotters::prelude::*;

use crate::runs::Grid;

/// MallobSat's speed-ups over Kissat on the six held-out formulas, on real cores. They are geometric means of the
/// runs that its authors published with "Streamlining Distributed SAT Solver Design" (SAT 2025).
const MALLOB: [(f64, f64); 2] = [(48.0, 13.2), (96.0, 19.0)];

/// Takes the speed-up of each grid on each formula.
pub fn draw(grids: &[Grid], speed_ups: &[Vec<f64>]) -> Result<()> {
    let path = covey_e2e::repository().join("target/scaling.svg");
    let area = SVGBackend::new(&path, (560, 420)).into_drawing_area();
    area.fill(&WHITE)?;
    let rows = || grids.iter().map(|grid| grid.threads as f64).zip(speed_ups);
    let points = Vec::from_iter(
        rows().flat_map(|(threads, row)| row.iter().map(move |speed_up| (threads, *speed_up))),
    );
    let (right, top) = points.iter().chain(&MALLOB).fold((1.0, 1.0), |(x, y), at| (at.0.max(x), at.1.max(y)));
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .set_left_and_bottom_label_area_size(50)
        .build_cartesian_2d(0.0..1.05 * right, 0.0..1.1 * top)?;
    let whole = |value: &f64| format!("{value:.0}");
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .x_label_formatter(&whole)
        .y_label_formatter(&whole)
        .x_desc("Threads")
        .y_desc("Speed-up over one Kissat")
        .draw()?;
    let single = chart.draw_series(points.iter().map(|at| Circle::new(*at, 2, RED)))?;
    single.label("Covey on each formula, emulated").legend(|(x, y)| Circle::new((x + 8, y), 2, RED));
    let means = Vec::from_iter(rows().map(|(threads, row)| (threads, geometric_mean(row))));
    for (name, means, colour) in
        [("Covey's mean, emulated", &means[..], RED), ("MallobSat's mean, published", &MALLOB, BLUE)]
    {
        let line = chart.draw_series(
            LineSeries::new(means.iter().copied(), colour.filled().stroke_width(2)).point_size(4),
        )?;
        line.label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], colour.stroke_width(2)));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerRight)
        .background_style(WHITE)
        .draw()?;
    println!("The plot is target/scaling.svg.");
    Ok(area.present()?)
}

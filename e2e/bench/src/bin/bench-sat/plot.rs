//! The cactus plot and the scatter plot, as SVG files in `target/`.

use anyhow::Result;
use plotters::prelude::*;

use crate::race::{Contender::*, LIMIT, Race};

const SHORTEST: f64 = 0.02;

pub fn draw(race: &Race) -> Result<()> {
    let [cactus, scatter] =
        ["cactus", "scatter"].map(|name| covey_e2e::repository().join(format!("target/{name}.svg")));
    let seconds = || (SHORTEST..LIMIT * 1.1).log_scale();

    let area = SVGBackend::new(&cactus, (560, 420)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .set_left_and_bottom_label_area_size(50)
        .build_cartesian_2d(0..race.heats.len(), seconds())?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .x_desc("Runs solved")
        .y_desc("Wall seconds")
        .draw()?;
    for (contender, colour) in
        [(Covey, RED), (Kissat, BLUE), (Cadical, BLACK), (Satsuma, GREEN), (Gimsatul, MAGENTA)]
    {
        let mut times = race.times(contender);
        times.retain(|time| *time < LIMIT);
        times.sort_by(f64::total_cmp);
        if !times.is_empty() {
            let line = chart.draw_series(LineSeries::new((1..).zip(times), colour.stroke_width(2)))?;
            line.label(format!("{contender:?}"))
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], colour.stroke_width(2)));
        }
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerRight)
        .background_style(WHITE)
        .draw()?;
    area.present()?;

    let area = SVGBackend::new(&scatter, (440, 420)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .set_left_and_bottom_label_area_size(50)
        .build_cartesian_2d(seconds(), seconds())?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .x_desc("Kissat, wall seconds")
        .y_desc("Covey on two threads, wall seconds")
        .draw()?;
    chart.draw_series(LineSeries::new([(SHORTEST, SHORTEST), (LIMIT, LIMIT)], BLACK))?;
    for (name, satisfiable, style) in [("SAT", true, BLUE.stroke_width(1)), ("UNSAT", false, RED.filled())] {
        let heats = race.heats.iter().filter(|heat| heat.satisfiable == satisfiable);
        let points = heats.filter_map(|heat| {
            Some(Circle::new((*heat.seconds.get(&Kissat)?, heat.seconds[&Covey]), 3, style))
        });
        chart.draw_series(points)?.label(name).legend(move |at| Circle::new(at, 3, style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .background_style(WHITE)
        .draw()?;
    println!("The plots are target/cactus.svg and target/scatter.svg.");
    Ok(area.present()?)
}

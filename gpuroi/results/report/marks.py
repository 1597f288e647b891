from gpuroi.results.report.close_ups import Marks as Marks

"""The dashboard's addresses, by subject."""

from kernelfarm_server.dashboard.routes import entry, farm, housekeeping, jobs, releases, results

PUBLIC = entry.public
# Each needs a session, and each action also its form's secret.
GUARDED = (
    *(entry.pages, entry.actions),
    *(farm.pages, farm.actions),
    *(housekeeping.pages, housekeeping.actions),
    *(jobs.pages, jobs.downloads, jobs.actions),
    *(releases.pages, releases.downloads, releases.actions),
    *(results.pages, results.downloads),
)

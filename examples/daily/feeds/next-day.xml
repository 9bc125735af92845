<?xml version="1.0" encoding="utf-8"?>
<rss version="2.0">
  <channel>
    <title>Harbour News, a made-up feed</title>
    <item>
      <title>The fish market opens on Sundays</title>
      <link>https://example.com/harbour/market</link>
      <description>The fish market will open on Sunday mornings from 7:00 to 11:00, for a trial of three months.</description>
    </item>
    <item>
      <title>A new tide gauge</title>
      <link>https://example.com/harbour/gauge</link>
      <description>The harbour has a radar tide gauge on the north pier. It reports the level every minute, and anyone may use the data.</description>
    </item>
    <item>
      <title>The ferry changes its timetable</title>
      <link>https://example.com/harbour/ferry</link>
      <description>From next month the first ferry leaves at 6:10 rather than 6:40, so that it meets the early train. The last one stays at 21:00.</description>
    </item>
    <item>
      <title>Eelgrass returns to the bay</title>
      <link>https://example.com/harbour/eelgrass</link>
      <description>Divers counted eelgrass on four hectares of the bay this autumn. Five years ago they found it on one.</description>
    </item>
  </channel>
</rss>

<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="11" failures="2" errors="0">
  <testsuite name="evalsheet" tests="11" failures="2" errors="0" skipped="1">
    <properties>
      <property name="verdict" value="GO" />
      <property name="score" value="81.8182" />
      <property name="model" value="chat:shop" />
    </properties>
    <testcase classname="shop" name="hours" />
    <testcase classname="shop" name="monday" />
    <testcase classname="policy" name="refund" />
    <testcase classname="shop" name="city" />
    <testcase classname="tools" name="tool" />
    <testcase classname="tone" name="polite" />
    <testcase classname="tone" name="curt">
      <failure message="judged 1/5: It gives no help." type="still failing">Why: judged 1/5: It gives no help.
Input: Your site is slow.
Expected (llm_rubric): Offers help
Reply: It is what it is.
Baseline (fail): It is what it is.</failure>
    </testcase>
    <testcase classname="triage" name="angry" />
    <testcase classname="triage" name="happy" />
    <testcase classname="data" name="wrong">
      <failure message="expected 14, last number is 13" type="still failing">Why: expected 14, last number is 13
Input: What is 15% of 80?
Expected (number): 14
Reply: 13
Baseline (fail): 13</failure>
    </testcase>
    <testcase classname="shop" name="tandem">
      <skipped message="it has no check yet" />
    </testcase>
    <system-out>GO</system-out>
  </testsuite>
</testsuites>
